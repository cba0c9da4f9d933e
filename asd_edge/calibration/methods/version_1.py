"""The config of release 0.1.0, which format version 1 did not store. It must never change."""

from asd_edge.calibration.methods.mean import MeanFitConfig

VERSION_1_MEAN_CONFIG = MeanFitConfig(
    level_margin_db=20,
    high_band_margin_db=8,
    min_short_term_margin_db=20,
    high_band_loss_db=22,
    fold_count=5,
    max_held_out_distances=2000,
    prior_scale=0,
    prior_windows=2,
    fleet_windows=8,
    centre_errors=1,
    min_scale=0.01,
    tail_windows=5,
    gap_seconds=5,
    min_mode_seconds=12,
    new_mode_score=1.5,
    max_merge_score=3,
    outlier_score=5,
)
