"""The stored keys that methods share: in `calibration.tunables` and `history.<id>.arrays`.

`model_file.schema` has the rest of a model's metadata.
"""

import numpy as np

from asd_edge.schema import FINITE_FLOAT, INTEGER, Codec, Key, Schema

# A scalar is stored as a float32 array with no axes.
FLOAT32_ARRAY = Codec(encode=lambda value: np.asarray(value, np.float32))

# The arrays of `fixed`, `mean` and `fingerprint`. The first two have a row for each mode, and the
# key of the third is followed by the mode's index.
MODE_MEANS = Key("means")
MODE_WINDOW_COUNTS = Key("windows", FLOAT32_ARRAY)
MODE_DISTANCES = Key("evidence.")

# The keys of `calibration.tunables`.
SENSOR_MARGINS_SCHEMA = Schema(
    level_margin_db=Key("level_margin_db", FINITE_FLOAT),
    high_band_margin_db=Key("treble_margin_db", FINITE_FLOAT),
    min_short_term_margin_db=Key("lull_margin_db", FINITE_FLOAT),
    high_band_loss_db=Key("treble_lost_db", FINITE_FLOAT),
)
THRESHOLD_CONFIG_SCHEMA = Schema(
    fold_count=Key("folds", INTEGER),
    max_held_out_distances=Key("max_evidence", INTEGER),
    prior_scale=Key("prior_spread", FINITE_FLOAT),
    prior_windows=Key("prior_windows", INTEGER),
    fleet_windows=Key("fleet_windows", INTEGER),
    centre_errors=Key("centre_errors", FINITE_FLOAT),
    min_scale=Key("min_spread", FINITE_FLOAT),
    tail_windows=Key("tail_windows", INTEGER),
)
_MEAN_ONLY_SCHEMA = Schema(
    gap_seconds=Key("gap_seconds", FINITE_FLOAT),
    min_mode_seconds=Key("min_mode_seconds", FINITE_FLOAT),
    new_mode_score=Key("new_mode_score", FINITE_FLOAT),
    max_merge_score=Key("blurring_score", FINITE_FLOAT),
    outlier_score=Key("stray_score", FINITE_FLOAT),
)

MEAN_CONFIG_SCHEMA = SENSOR_MARGINS_SCHEMA | THRESHOLD_CONFIG_SCHEMA | _MEAN_ONLY_SCHEMA
