"""The types of the constants in shared_constants.conf, which has their values and explanations."""

from pathlib import Path

MAX_SAMPLE_RATE: int
MAX_CHANNELS: int
MAX_FLOAT_PEAK: float
MAX_CLIP_SECONDS: int
MAX_ENGINE_BATCH: int
MAX_THREADS: int
MAX_MODEL_BYTES: int
MAX_MACHINES: int
MAX_NAME_LENGTH: int
MAX_SPEED: int
FORMAT_VERSION: int
MAX_PADDING_DIVISOR: int
FADE_SECONDS: float
INSPECTED_SECONDS: float
MIN_INSPECTED_SECONDS: float
MIN_SILENCE_SECONDS: float
SILENCE_PEAK_TO_PEAK: float
OFFSET_SAMPLES: int
OFFSET_RATIO: float
SEGMENTS_PER_WINDOW: int
SIGNATURE_SAMPLES: int
SIGNATURE_HISTORY_WINDOWS: int
REPEAT_TOLERANCE: float
MAX_LOOP_SECONDS: int
PREDICTION_ORDER: int
PREDICTION_RANGE: float
STATISTIC_SAMPLES: int
GAP_POWER_RATIO: float
MIN_GAP_CONTRAST: float
MIN_GAP_SECONDS: float
MAX_GAP_SECONDS: float
MAX_DROPOUTS: int
SPLICE_PEAK_RATIO: float
SPLICE_POWER_RATIO: float
SPLICE_STEP_RATIO: float
MAX_SPLICES_PER_SECOND: int
SPLICE_SPREAD_SAMPLES: int
MAX_PERIOD_SECONDS: float
INFRASOUND_HZ: int
INFRASOUND_PEAK_RATIO: float
CUTOFF_POWER_RATIO: float
CUTOFF_BINS: int
CUTOFF_FRAME_SAMPLES: int
LOST_BAND_RATIO: float
EXCERPT_FRAMES: int
INTERLEAVING_CORRELATION: float
CONCEALMENT_ERROR: float
DEFAULT_MAX_BATCH: int
MULTITHREADING_GMAC: float
SPECTRUM_TOLERANCE: float
PATH_CHECK_STEPS: int
PATH_TOLERANCE: float
PATH_TIMED_RUNS: int
RUNS_BEFORE_CAPTURE: int
MIN_GRAPH_SPEEDUP: float
MAX_GRAPH_SECONDS: float
CAPTURE_ATTEMPTS: int
SUSPECT_MARGIN: float
MIN_SUSPECT_SCORE: float
WEIGHT_PER_SCORE: float
DECAY_RATE: float
CLEAR_PENALTY: float
WARNING_FRACTION: float
DEBOUNCE_SECONDS: float
DEFAULT_RAISE_SECONDS: float
DEFAULT_CLEAR_SECONDS: float
DEFAULT_GRACE_SECONDS: float
RECURRENCE_RAISE_FACTOR: float
RECURRENCE_CLEAR_FACTOR: float
RECURRENCE_PAUSE_DIVISOR: int
UNJUDGED_SECONDS: float
MAX_ALARM_SECONDS: int
LEVEL_EDGE_DIVISOR: int
STEADY_LEVEL_DB: float
SHORT_RUN_WINDOWS: int
SHORT_RUN_GRACE_DIVISOR: int
SHORT_RUN_MAX_GROWTH: int
RUN_TIME_TOLERANCE_SECONDS: float


def read_constants() -> dict[str, int | float]:
    """Return the values in shared_constants.conf, by name."""
    # Not TOML or INI, since importing either parser would slow the start of every command.
    lines = Path(__file__).with_suffix(".conf").read_text(encoding="utf-8").splitlines()
    assignments = (line.split(" = ") for line in lines if line and not line.startswith("#"))
    return {name: int(value) if value.isdigit() else float(value) for name, value in assignments}


globals().update(read_constants())
