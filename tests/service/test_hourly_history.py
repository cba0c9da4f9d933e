"""Hourly rows across restarts, pruning and a wrong clock."""

from contextlib import closing

import pytest

from asd_edge.service.history import History, retention
from asd_edge.service.history.database import open_database
from asd_edge.service.history.writer import HistoryWriter
from asd_edge.service.state import MachineSnapshot, MachineState, ModelChange

HOUR = 3600
SNAPSHOTS = {"a": MachineSnapshot("a", MachineState(), None, ModelChange(0, "v", "a.onnx", "cpu"))}


@pytest.fixture
def store_run(tmp_path, monkeypatch):
    """A function that stores one gateway run, with a flush for each list of (time, score)."""

    def store_batches(*batches, is_killed=False):
        writer = HistoryWriter()
        with closing(open_database(tmp_path, 1)) as database:
            for index, batch in enumerate(batches):
                writer.batch.window_rows += [
                    ("a", time, "normal" if score else "silent", score, 9, -20, None)
                    for time, score in batch
                ]
                is_last = index == len(batches) - 1 and not is_killed
                with monkeypatch.context() as patch:
                    patch.setattr("time.time", lambda batch=batch: batch[-1][0])
                    writer.write_batch(
                        database, SNAPSHOTS, [], is_new_connection=not index, is_last=is_last
                    )

    return store_batches


def list_hour_windows(hour, score):
    return [(hour * HOUR + 10 * index, score) for index in range(360)]


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("max_windows", [500, 900, 2000], ids=["pruned", "half pruned", "whole"])
def test_a_clock_that_is_set_back_adds_to_an_hour(
    store_run, tmp_path, monkeypatch, max_windows, is_killed
):
    monkeypatch.setattr(retention, "MAX_WINDOWS", max_windows)
    store_run(*(list_hour_windows(hour, 1) for hour in (10, 11, 12)))
    store_run([(10 * HOUR + 5, 5)], [(10 * HOUR + 15, None)], is_killed=is_killed)
    store_run([(13 * HOUR, 1)])
    points = History(tmp_path).series("a", 0, 100 * HOUR, points=100)
    assert [point.windows for point in points] == [362, 360, 360, 1]
    expected_score = 1 if max_windows == 2000 else 365 / 361
    assert points[0][2:] == (0, 1, pytest.approx(expected_score), 5, 9, -20, None)


def test_an_hour_that_spans_restarts_has_its_exact_median(store_run, tmp_path):
    store_run([(10, None)])
    store_run([(20, 1), (30, 2)], is_killed=True)
    store_run([(40, 9)])
    assert History(tmp_path).hourly_scores(0) == {"a": [(0, 2)]}


def test_a_boot_at_1970_hides_no_pruned_hour_from_a_series(store_run, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "MAX_WINDOWS", 500)
    store_run(*(list_hour_windows(hour, 1) for hour in (10, 11, 12)))
    store_run([(60, 1)], [(13 * HOUR, 1)])
    points = History(tmp_path).series("a", 10 * HOUR, 14 * HOUR)
    assert sum(point.windows for point in points) == 3 * 360 + 1
