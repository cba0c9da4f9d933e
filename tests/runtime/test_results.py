import math

import pytest

from asd_edge import Status
from asd_edge.runtime.results import read_result


def read_result_with_status(status_code):
    return read_result("id_00", 3.0, 0.0, 0.5, [status_code, 1, -30, 0.1, 0, -20, -5, -40])


@pytest.mark.parametrize("status_code", [11, -1, 0.5, math.nan])
def test_an_unknown_status_code_is_an_error(status_code):
    result = read_result_with_status(status_code)
    assert (result.status, result.score) == (Status.ERROR, math.inf)
    assert "unknown status" in result.message


def test_stuck_and_unheard_have_infinite_scores_and_only_stuck_is_a_sensor_fault():
    stuck, unheard = read_result_with_status(6), read_result_with_status(7)
    assert (stuck.status, unheard.status) == ("stuck", "unheard")
    assert stuck.score == unheard.score == math.inf
    assert stuck.status.is_sensor_fault
    assert not unheard.status.is_sensor_fault
