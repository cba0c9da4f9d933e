"""A machine's speed, axes and velocity, on the page and in the API."""

from types import SimpleNamespace

import numpy as np
import pytest
from page_rig import PageRig, make_machine

from asd_edge.errors import ConfigError
from asd_edge.service.settings import VelocitySettings
from asd_edge.service.web.charts import ChartScale
from asd_edge.service.web.velocity_meter import VelocityMeter
from asd_edge.status import Status


@pytest.fixture
def rig(tmp_path):
    return PageRig(tmp_path, tmp_path / "missing.onnx")


@pytest.mark.parametrize(
    ("status", "speed", "expected_text"),
    [
        ("speed_unknown", None, "Check the speed signal, not the sensor"),
        ("speed_changing", 900, "Verdicts resume once it is steady"),
        ("speed_out_of_range", 1500, "If it is right and the machine is healthy, enrol it"),
        ("speed_out_of_range", 0, "If the machine is running, check the speed signal"),
        ("speed_out_of_range", 0.4, "If the machine is running, check the speed signal"),
    ],
)
def test_each_speed_status_has_its_own_advice(rig, status, speed, expected_text):
    levels = {"level_db": -70, "peak_db": -60}
    machine = make_machine("north", status, speed=speed, speed_range=(800, 1200), **levels)
    rig.publish_state(machine)
    text = rig.get_text("/machine/now?name=north")
    for expected in ("Not judged", "judged from 800 to 1200", expected_text):
        assert expected in text
    assert ("enrol it" in text) == (speed == 1500)


def test_an_axis_shows_those_of_its_own_sensor_and_a_plain_machine_shows_nothing(rig):
    velocity = {"rms_mm_s": 5.0, "zone": "D"}
    rig.publish_state(
        make_machine("north"),
        make_machine("fan.x", axis="x", speed=49.95),
        make_machine("fan.z", "anomalous", ["alarm"], 9, axis="z", velocity=velocity),
        make_machine("belt.y", axis="y", signal_keys={"speed": "speed_file"}),
    )
    text = rig.get_text("/machine/now?name=fan.x")
    assert "Speed 49.95" in text
    assert text.endswith("Axes of fan x Normal score 0.0 z Alarm score 9.0 5.00 mm/s Zone D")
    assert "5.00 mm/s Zone D" in rig.get_text("/")
    assert rig.call_api("GET", "/machines/fan.z").json["velocity"] == velocity
    assert "speed_file" in rig.call_api("PUT", "/machines/belt/speed", json={"speed": 1}).text
    text = rig.get_text("/machine?name=north")
    assert not any(word in text for word in ("Speed", "Axes", "Velocity"))


def test_the_velocity_is_that_of_the_last_window_and_is_withheld_for_a_failed_sensor():
    meter = VelocityMeter(VelocitySettings(unit="g", scale=16, limits=(1.4, 2.8, 4.5)))

    def measure(status, samples):
        reading = SimpleNamespace(status=status, samples=samples)
        meter.window = SimpleNamespace(reading=reading, sample_rate=8000)
        return meter.measure()

    tone = 0.01 * np.sin(2 * np.pi * 50 * np.arange(16_000) / 8000)
    expected_mm_s = 0.16 * 9806.65 / (2 * np.pi * 50) / np.sqrt(2)
    assert meter.measure() is None
    assert measure(Status.NORMAL, tone) == {
        "rms_mm_s": pytest.approx(expected_mm_s, rel=0.005),
        "zone": "C",
    }
    assert measure(Status.CLIPPED, tone) is measure(Status.NORMAL, tone * 0) is None
    with pytest.raises(ConfigError, match="three increasing"):
        VelocitySettings.from_values({"unit": "G", "scale": 1, "limits": [3, 2, 1]})


@pytest.mark.parametrize("speeds", [[0], [0.25], [2000], [49.9, 50.1], [0, 1e6]])
def test_the_speed_axis_spans_its_values_in_any_unit(speeds):
    scale = ChartScale.from_speeds(0, 1, speeds)
    assert all(0 <= scale.to_y(speed) <= 100 for speed in speeds)
    assert 2 <= len(scale.compute_value_ticks()) <= 6
