import os
import time
from types import SimpleNamespace

import pytest

from asd_edge.errors import ConfigError
from asd_edge.service.history import History
from asd_edge.service.settings import MachineSettings
from asd_edge.service.signals.command_source import SignalCommand
from asd_edge.service.signals.machine_signals import MachineSignals
from asd_edge.service.signals.topic_source import subscribe_sources
from gateway_helpers import synthesize_pcm, wait_until


@pytest.fixture
def clock(monkeypatch):
    """Sets the monotonic clock to its attribute `seconds`."""
    fake_clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(time, "monotonic", lambda: fake_clock.seconds)
    return fake_clock


def create_signals(**keys):
    return MachineSignals(MachineSettings.from_values({"source": "-"} | keys), "pump")


def poll_at(signals, clock, seconds):
    clock.seconds = seconds
    return signals.poll()


class FakeBroker:
    def __init__(self, signals):
        self.on_connect, self.client, self.is_up = [], self, True
        subscribe_sources(self, [signals.sources["speed"]])
        self.reconnect()

    def is_connected(self):
        return self.is_up

    def subscribe(self, topic, qos):
        self.topic = topic

    def reconnect(self):
        self.on_connect[0]()

    def deliver(self, payload, retain=False):
        message = SimpleNamespace(topic=self.topic, payload=payload, retain=retain)
        self.on_message(None, None, message)


@pytest.mark.parametrize(
    ("break_file", "expected_warning"),
    [(lambda path: path.write_text(""), "is empty"), (lambda path: path.unlink(), "No such file")],
)
def test_a_file_that_stays_broken_means_running_and_warns_once(
    break_file, expected_warning, tmp_path, clock, caplog
):
    signals = create_signals(running_file=str(path := tmp_path / "running"))
    for start in 0, 100:
        path.write_text("0\n")
        assert not poll_at(signals, clock, start).is_running
        break_file(path)
        states = [poll_at(signals, clock, start + seconds) for seconds in (1, 2, 3, 9, 20)]
        assert [state.is_running for state in states] == [False, False, True, True, True]
    assert [expected_warning in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize(
    ("content", "expected_running", "expected_speed"),
    [
        (b"14505\n", True, 1450.5),
        (b"\xef\xbb\xbf -900 \r\n", True, 90),
        ("0.0\r\n".encode("utf-16"), False, 0),
        (b"Stopped", False, None),
        (b"1,450", True, None),
        (b"nan", True, None),
        (b"1e999", True, None),
        (b"4294967295", True, None),
        (b"\xff\x00", True, None),
    ],
)
def test_a_file_is_parsed_as_users_save_it(content, expected_running, expected_speed, tmp_path):
    (path := tmp_path / "signal").write_bytes(content)
    state = create_signals(running_file=str(path), speed_file=str(path), speed_scale=0.1).poll()
    assert (state.is_running, state.speed) == (expected_running, expected_speed)
    assert ("expected one finite number" in (state.speed_error or "")) == (expected_speed is None)


def test_a_speed_file_is_stale_until_it_is_written_or_touched(tmp_path, clock):
    (path := tmp_path / "speed").write_text("900")
    os.utime(path, (0, time.time() - 60))
    signals = create_signals(speed_file=str(path))
    assert "no update for 30 s" in signals.poll().speed_error
    assert create_signals(speed_file=str(path), speed_timeout_seconds=0).poll().speed == 900
    path.touch()
    assert [poll_at(signals, clock, seconds).speed for seconds in (1, 31, 32)] == [900, 900, None]


def test_reconnecting_does_not_renew_a_retained_speed(clock):
    broker = FakeBroker(signals := create_signals(speed_topic="plc/speed"))
    assert signals.poll().speed is None
    broker.deliver(b"900", retain=True)
    assert poll_at(signals, clock, 29).speed == 900
    broker.reconnect()
    broker.deliver(b"900", retain=True)
    assert poll_at(signals, clock, 31).speed is None
    broker.deliver(b"900")
    assert signals.poll().speed == 900


@pytest.mark.parametrize(
    "lose_value",
    [
        lambda broker: broker.deliver(b""),
        lambda broker: broker.reconnect(),
        lambda broker: setattr(broker, "is_up", False),
    ],
    ids=["deleted", "not retained", "outage"],
)
def test_a_speed_without_a_timeout_still_ends_with_its_topic(lose_value, clock):
    signals = create_signals(speed_topic="plc/speed", speed_timeout_seconds=0)
    (broker := FakeBroker(signals)).deliver(b"900")
    assert poll_at(signals, clock, 10_000).speed == 900
    lose_value(broker)
    assert poll_at(signals, clock, 10_006).speed is None


def test_commands_expire_and_never_override_the_config(clock, caplog):
    signals, configured = create_signals(), create_signals(speed=50.0, running_file="/missing")
    assert poll_at(signals, clock, 0) == poll_at(signals, clock, 10) == (True, None, None)
    for machine_signals in signals, configured:
        for kind, value in ("running", 0.0), ("speed", 900.0):
            machine_signals.apply_command(SignalCommand("pump", kind, value, time.time() - 20))
    assert configured.poll()[:2] == (True, 50)
    states = [poll_at(signals, clock, seconds)[:2] for seconds in (19, 21, 3589, 3591)]
    assert states == [(False, 900), (False, None), (False, None), (True, None)]


def test_a_stored_command_reaches_the_gateway_and_survives_a_restart(watch, config, cli, tmp_path):
    def score_next_window():
        count = len(gateway.scored_records) + 1
        gateway.send_pcm(synthesize_pcm("n"))
        gateway.wait_for_scored(count)
        return gateway.scored_records[-1]["status"]

    gateway = watch("--config", path := config(state_dir="state"))
    assert score_next_window() == "normal"
    history = History(tmp_path / "state")
    history.set_running("id_00", False)
    wait_until(lambda: score_next_window() == "off")
    gateway.terminate()
    assert '"off"' in cli("watch", "--config", path, input=synthesize_pcm("n").tobytes()).stdout
    assert history.events() == []
    for speed in -1, float("nan"), 10**400:
        with pytest.raises(ConfigError, match="speed must be a finite number"):
            history.set_speed("id_00", speed)
