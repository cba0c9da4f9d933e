"""The fitting parameters of the compact detector. Each model stores its values.

benchmarks/ablation.py measures what each one contributes.
"""

from dataclasses import dataclass

from asd_edge.calibration.sensor_filter import SensorMargins
from asd_edge.calibration.thresholds import compute_logistic_quantile
from asd_edge.model_file.model import DEFAULT_FALSE_FLAG_RATE

LIMIT_SCORE = compute_logistic_quantile(DEFAULT_FALSE_FLAG_RATE)
"""The score of a window that just reaches a limit. It is the default threshold."""


@dataclass(frozen=True)
class CompactFitConfig(SensorMargins):
    """A distance is 1 - cos: 0 for audio that equals a template, and about 0.7 for unrelated."""

    power_floor: float = 1e-12
    """The power that the graph adds to each band before the logarithm, in the spectrogram's unit.
    The recipe sets it above 16-bit quantisation noise, so that bit depth hardly affects scores."""

    # The training windows.
    min_mode_seconds: float = 12
    """A shorter cluster is more likely a transient noise than an operating mode."""
    mode_penalty: float = 0.04
    """The reduction in held-out distance that is required per unit of log(mode count), since
    smaller modes have less reliable masks."""
    max_contamination_fraction: float = 0.1
    """One run of up to this fraction of the windows may hold a fault, and can be rejected."""
    off_drop_db: float = 8
    """Audio this far below the running level, with no peaks of its own, is background noise."""
    single_recording_factor: float = 1.3
    """Multiplies the margins if there is one recording, which hides the drift between days."""

    # The templates.
    smoothing_bands: float = 2
    """Variation over more bands than this is background noise, and the rest is the template."""
    whitening_prior_windows: float = 20
    """The weight, in windows, of the prior covariance."""
    variance_floor: float = 0.3
    """The fraction of the mean variance that is added to each band's. A band that was steady in
    the training windows can hold a background tone later."""
    template_offset: float = 0.45
    """In standard deviations per band. The direction of a weaker template is unreliable, so this
    offset makes its cosine act as a Euclidean distance."""
    min_normal_distance: float = 0.5
    """A mode's normal distance is at least this. A closer match does not last beyond a session."""
    distance_margin: float = 0.25
    """The limit is at most this far above the normal distance, to cover a change of background."""
    limit_deviations: float = 2
    """The limit is also this many standard deviations above the median held-out distance, for a
    mode that varies."""

    # The masks.
    margin_db: float = 4.5
    """The minimum margin over a mask. A microphone's response and the room drift by less."""
    knock_margin_db: float = 0.85
    """The same for `knock`, whose bins are the RMS of level changes and so vary far less."""
    saturation_margin_db: float = 2.5
    """The same for `overload`, `floor` and `hum`, which are power ratios with an upper bound."""
    missing_line_margin_db: float = 6
    """The same for `missing_line`. A standing wave can weaken a line by less."""
    level_range_db: float = 7.5
    """The level may always be this far from its mean. Microphones and loads drift by less."""
    max_noise_fraction_db: float = -6
    """Hiss or hum with a smaller fraction of the power is left to the other groups."""
    exceedance_factor: float = 5.5
    """A margin is at least this many times the RMS by which held-out windows exceeded the mask."""
    background_factor: float = 1.5
    """Margins grow by this fraction per dB of `background_mad_db`, for a mode of 10 windows. The
    growth falls with the square root of the window count, as the mask covers more of the noise."""
    line_fraction: float = 0.85
    """The margin at a line of `vibration` shrinks by this fraction of the line's prominence in dB,
    since background noise moves a line less."""
    scored_margin_fraction: float = 0.3
    """A bin scores above 0 only within this fraction of its minimum margin below its limit.
    Drift between days takes the rest of the margin, and must contribute nothing to an alarm."""

    def compute_shrinkage(self, window_count: int) -> float:
        """Return the weight of the prior in a whitening fitted to `window_count` windows."""
        return self.whitening_prior_windows / (self.whitening_prior_windows + window_count)

    def get_margin_factor(self, is_single_recording: bool) -> float:
        return self.single_recording_factor if is_single_recording else 1
