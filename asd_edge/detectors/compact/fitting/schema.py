"""The stored keys of `compact`: those inside `calibration.tunables` and `history.<id>.arrays`."""

from asd_edge.calibration.methods.schema import FLOAT32_ARRAY, SENSOR_MARGINS_SCHEMA
from asd_edge.schema import FINITE_FLOAT, Codec, Key, Schema

_FLOAT, _INTEGER, _BOOLEAN = (
    Codec(convert, FLOAT32_ARRAY.encode) for convert in (float, int, bool)
)
_RANGE = Codec(lambda pair: (float(pair[0]), float(pair[1])), FLOAT32_ARRAY.encode)

MACHINE_PARAMETERS_SCHEMA = Schema(
    exceedance_rms=Key("wander", FLOAT32_ARRAY),
    is_single_recording=Key("is_single_recording", _BOOLEAN),
    background_mad_db=Key("unrest_db", _FLOAT),
    repeat_mismatch=Key("repeat", _FLOAT),
    held_out_scores=Key("scores", FLOAT32_ARRAY),
    off_level_db=Key("stopped_db", _FLOAT),
)
# Each of these keys is followed by the mode's index.
MODE_PARAMETERS_SCHEMA = Schema(
    mean=Key("mean.", FLOAT32_ARRAY),
    bin_maxima=Key("highest.", FLOAT32_ARRAY),
    window_count=Key("windows.", _INTEGER),
    held_out_distances=Key("evidence.", FLOAT32_ARRAY),
    centre=Key("centre.", _FLOAT),
    limit=Key("limit.", _FLOAT),
    is_enrolled=Key("is_enrolled.", _BOOLEAN),
    speed_range=Key("speeds.", _RANGE, implied_value=None),
)

COMPACT_CONFIG_SCHEMA = SENSOR_MARGINS_SCHEMA | Schema(
    power_floor=Key("power_floor", FINITE_FLOAT),
    min_mode_seconds=Key("min_mode_seconds", FINITE_FLOAT),
    mode_penalty=Key("mode_penalty", FINITE_FLOAT),
    max_contamination_fraction=Key("max_contamination_fraction", FINITE_FLOAT),
    off_drop_db=Key("off_drop_db", FINITE_FLOAT),
    single_recording_factor=Key("single_recording_factor", FINITE_FLOAT),
    smoothing_bands=Key("smoothing_bands", FINITE_FLOAT),
    whitening_prior_windows=Key("whitening_prior_windows", FINITE_FLOAT),
    variance_floor=Key("variance_floor", FINITE_FLOAT),
    template_offset=Key("template_offset", FINITE_FLOAT),
    min_normal_distance=Key("min_normal_distance", FINITE_FLOAT),
    distance_margin=Key("distance_margin", FINITE_FLOAT),
    limit_deviations=Key("limit_deviations", FINITE_FLOAT),
    margin_db=Key("margin_db", FINITE_FLOAT),
    knock_margin_db=Key("knock_margin_db", FINITE_FLOAT),
    saturation_margin_db=Key("saturation_margin_db", FINITE_FLOAT),
    missing_line_margin_db=Key("missing_line_margin_db", FINITE_FLOAT),
    level_range_db=Key("level_range_db", FINITE_FLOAT),
    max_noise_fraction_db=Key("max_noise_fraction_db", FINITE_FLOAT),
    exceedance_factor=Key("exceedance_factor", FINITE_FLOAT),
    background_factor=Key("background_factor", FINITE_FLOAT),
    line_fraction=Key("line_fraction", FINITE_FLOAT),
    scored_margin_fraction=Key("scored_margin_fraction", FINITE_FLOAT),
)
