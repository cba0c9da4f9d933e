"""The default recipe on real recordings, through the exported model."""

from asd_edge.evaluation import cross_validate


def test_real_faults_score_above_real_normal_clips(real_data):
    assert cross_validate(real_data / "valve2023").mean.auc > 0.92


def test_sixteen_machines_keep_their_accuracy_on_one_fold(real_data):
    mean = cross_validate(real_data / "mimii16", only=[0]).mean
    assert (mean.normal, mean.anomalous, mean.no_verdict) == (32, 80, 0)
    assert mean.auc > 0.94
    assert mean.false_flags <= 3 / 32
    assert mean.found >= 0.5
