"""Against a real mosquitto on loopback."""

import json
import os
import random
import re
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress

import jinja2
import pytest
import soundfile
from mosquitto import PASSWORD, filter_payloads

from asd_edge import Stream
from asd_edge.gateway.events import EventKind
from asd_edge.service.broker import BrokerConnection
from asd_edge.service.history import History
from asd_edge.service.outputs.background import MAX_BACKLOG
from asd_edge.service.outputs.mqtt import MqttOutput
from asd_edge.service.reports import Event, WindowReport
from asd_edge.service.settings import MqttSettings
from gateway_helpers import (
    RAISED_EVENTS,
    list_event_names,
    list_window_records,
    synthesize_pcm,
    wait_until,
)
from helpers import SAMPLE_RATE, parse_json_lines


def split_records(stdout):
    """Return (window records, event records) of a run that raised one warning and one alarm."""
    records = parse_json_lines(stdout)
    assert list_event_names(records) == RAISED_EVENTS
    return list_window_records(records), [record for record in records if "event" in record]


def score_next_window(gateway):
    count = len(gateway.scored_records)
    gateway.send_pcm(synthesize_pcm("F"))
    gateway.wait_for_scored(count + 1)
    return gateway.scored_records[-1]["status"]


def test_states_alarms_and_the_online_status_arrive_over_tls(cli, config, broker, tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    machine = {"id": "id_00", "name": "hall/+pump #1", "source": "-", "rate": SAMPLE_RATE}
    path = config(machine, mqtt=broker.tls_settings | {"password_file": "secret"})
    messages = broker.subscribe()
    result = cli("watch", "--config", path, input=synthesize_pcm("FFFF").tobytes())
    states, events = split_records(result.stdout)
    wait_until(lambda: filter_payloads(messages, "online") == [True, False])
    assert filter_payloads(messages, "hall%2F%2Bpump%20%231/state") == states
    assert filter_payloads(messages, "hall%2F%2Bpump%20%231/event") == events
    late_subscriber = broker.subscribe()
    assert (
        wait_until(lambda: filter_payloads(late_subscriber, "hall%2F%2Bpump%20%231/state"))
        == states[-1:]
    )


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"password": "s3cret wrong"}, "refused the connection"),
        ({"ca_file": None}, "certificate verify failed"),
        ({"host": "localhost"}, "certificate verify failed"),
    ],
)
def test_a_wrong_password_or_certificate_is_logged_and_scoring_continues(
    cli, config, broker, change, expected_message
):
    mqtt = broker.tls_settings | {"password": PASSWORD} | change
    path = config(mqtt={key: value for key, value in mqtt.items() if value is not None})
    result = cli("watch", "--config", path, input=synthesize_pcm("nn").tobytes())
    assert (result.exit_code, len(parse_json_lines(result.stdout))) == (0, 2)
    assert expected_message in result.stderr
    assert "s3cret" not in result.output


def test_an_alarm_raised_while_the_broker_is_down_arrives_when_it_returns(watch, config, broker):
    broker.stop()
    gateway = watch("--config", config(mqtt=broker.plain_settings))
    wait_until(lambda: "cannot reach" in gateway.log)
    gateway.send_pcm(synthesize_pcm("FFFFF"))
    gateway.wait_for_scored(5)
    gateway.process.send_signal(signal.SIGSTOP)  # So that the test subscribes first.
    try:
        broker.start()
        messages = broker.subscribe()
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    wait_until(lambda: list_event_names(filter_payloads(messages, "id_00/event")) == RAISED_EVENTS)
    assert wait_until(lambda: filter_payloads(messages, "id_00/state"))[0]["alarm"]
    wait_until(lambda: filter_payloads(messages, "online") == [True])

    gateway.process.kill()
    wait_until(lambda: filter_payloads(messages, "online") == [True, False])


def test_a_topic_signals_that_the_machine_is_off(watch, config, broker):
    broker.subscribe()
    publisher = broker.clients[0]
    publisher.publish("plc/pump", "OFF", qos=1, retain=True).wait_for_publish()
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "running_topic": "plc/pump"}
    gateway = watch("--config", config(machine, mqtt=broker.plain_settings))

    wait_until(lambda: score_next_window(gateway) == "off")
    publisher.publish("plc/pump", "on", qos=1, retain=True)
    wait_until(lambda: score_next_window(gateway) == "starting")


def test_an_off_signal_expires_when_the_broker_loses_it(watch, config, broker):
    broker.subscribe()
    broker.clients[0].publish("plc/pump", "off", qos=1, retain=True).wait_for_publish()
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "running_topic": "plc/pump"}
    gateway = watch("--config", config(machine, mqtt=broker.plain_settings))
    wait_until(lambda: score_next_window(gateway) == "off")
    broker.stop()
    broker.start()  # It keeps nothing on disk.
    wait_until(lambda: time.sleep(0.5) or score_next_window(gateway) == "starting")


def test_an_alarm_undelivered_at_shutdown_arrives_after_the_next_start(cli, config, broker):
    broker.stop()
    path = config(mqtt=broker.plain_settings)
    result = cli("watch", "--config", path, input=synthesize_pcm("FFFF").tobytes())
    assert "wait on disk" in result.stderr
    broker.start()
    messages = broker.subscribe()
    for _ in range(2):
        cli("watch", "--config", path, input=synthesize_pcm("F").tobytes())
    wait_until(lambda: filter_payloads(messages, "online") == [True, False] * 2)
    assert filter_payloads(messages, "id_00/event") == split_records(result.stdout)[1]


def test_kills_at_random_times_neither_lose_nor_duplicate_an_alarm(watch, config, broker, tmp_path):
    rule = {"raise_seconds": 2, "clear_seconds": 1}
    path = config(mqtt=broker.plain_settings, alarm=rule, state_dir="state")
    messages = broker.subscribe()
    samples, printed = synthesize_pcm("FnFFn"), []

    def send_forever(gateway):
        with suppress(OSError):
            while True:
                gateway.send_pcm(samples)
                time.sleep(0.02)

    for _ in range(int(os.environ.get("ASD_EDGE_KILLS", 5))):
        gateway = watch("--config", path)
        threading.Thread(target=send_forever, args=[gateway], daemon=True).start()
        gateway.wait_for_record(2, event="alarm_raised")
        time.sleep(random.uniform(0, 0.2))
        gateway.kill()
        printed += gateway.records
    last = watch("--config", path)
    stored = [event.to_record() for event in History(tmp_path / "state").events(limit=10**6)][::-1]
    wait_until(lambda: stored[-1] in filter_payloads(messages, "id_00/event"))
    wait_until(lambda: stored[-1] in printed + last.records)
    last.kill()

    # A kill between a delivery and its ack repeats that event, with the same ID.
    assert (
        list({record["id"]: record for record in filter_payloads(messages, "id_00/event")}.values())
        == stored
    )
    assert {record["id"] for record in printed + last.records if "event" in record} == {
        record["id"] for record in stored
    }
    alarm_events = [record for record in stored if "alarm_id" in record]
    raised, cleared = alarm_events[::2], alarm_events[1::2]
    assert {record["event"] for record in raised} == {"alarm_raised"}
    assert {record["event"] for record in cleared} == {"alarm_cleared"}
    assert [record["alarm_id"] for record in raised[: len(cleared)]] == [
        c["alarm_id"] for c in cleared
    ]


def test_past_recordings_publish_no_record_on_a_live_topic(cli, config, broker):
    settings = broker.plain_settings | {"home_assistant": True, "discovery_prefix": "plant/ha"}
    messages, live = broker.subscribe(), BrokerConnection(MqttSettings(**broker.plain_settings))
    past_messages = broker.subscribe("past/#")
    live.connect()
    soundfile.write("past.wav", synthesize_pcm("FFFF"), SAMPLE_RATE)
    past_machine = {"id": "id_00", "source": "past.wav"}
    states, events = split_records(
        cli("watch", "--config", config(past_machine, mqtt=settings)).stdout
    )
    wait_until(lambda: len(messages) >= 3 and len(past_messages) == len(states + events))
    assert filter_payloads(past_messages, "id_00/event", "past/plant") == events
    assert filter_payloads(past_messages, "id_00/state", "past/plant") == states
    # Taking the live gateway's client ID would have sent its will.
    assert messages == [
        ("plant/online", True),
        ("plant/replaying", True),
        ("plant/replaying", False),
    ]
    retained = broker.subscribe("#")
    live.close()
    wait_until(lambda: filter_payloads(retained, "online") == [True, False])
    assert len(retained) == 2

    live_machine = {"id": "id_01", "source": "-", "rate": SAMPLE_RATE}
    path = config(past_machine, live_machine, mqtt=broker.plain_settings)
    cli("watch", "--config", path, input=synthesize_pcm("S").tobytes())
    wait_until(lambda: filter_payloads(retained, "online") == [True, False] * 2)
    assert len(filter_payloads(retained, "id_00/event", "past/plant")) == 2
    live_topics = {topic for topic, _ in retained if topic.startswith("plant/")}
    assert live_topics == {"plant/online", "plant/id_01/state"}


def test_a_denied_event_is_retried_in_order_and_delays_no_other_topic(broker, caplog, monkeypatch):
    monkeypatch.setattr("asd_edge.service.outputs.background._FIRST_RETRY_SECONDS", 0.05)
    broker.stop()
    broker.restrict_topics("plant/allowed/#")
    broker.start()
    messages = broker.subscribe()
    connection = BrokerConnection(MqttSettings(**broker.tls_settings, password=PASSWORD))
    kinds = EventKind.WARNING_RAISED, EventKind.ALARM_RAISED, EventKind.ALARM_CLEARED
    denied = [Event(kind, 0, machine=name) for name in ("a", "b") for kind in kinds]
    with closing(connection), closing(MqttOutput(connection)) as output:
        connection.connect()
        wait_until(lambda: "denied a message on plant/online" in caplog.text)
        for event in denied:
            output.write(event)
        wait_until(lambda: "denied a message on plant/a/event: Not authorized" in caplog.text)
        output.write(allowed := Event(EventKind.ALARM_RAISED, 0, machine="allowed"))
        assert wait_until(output.take_delivery_acks) == [allowed.id]
        wait_until(lambda: output.pending_event_count == len(denied))

        broker.restrict_topics("plant/#")
        wait_until(lambda: not output.pending_event_count)
        assert sorted(output.take_delivery_acks()) == sorted(event.id for event in denied)
    wait_until(lambda: filter_payloads(messages, "online"))
    received = filter_payloads(messages, "a/event") + filter_payloads(messages, "b/event")
    assert received == [event.to_record() for event in denied]


def test_a_renamed_machine_leaves_no_retained_alarm_under_its_old_name(cli, config, broker):
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE}
    for name, pattern in (("old", "FFFF"), ("new", "F")):
        path = config(machine | {"name": name}, mqtt=broker.plain_settings, state_dir="state")
        cli("watch", "--config", path, input=synthesize_pcm(pattern).tobytes())
    retained = broker.subscribe()
    broker.clients[0].publish("plant/end", "1")
    wait_until(lambda: filter_payloads(retained, "end"))
    assert dict(retained).keys() == {"plant/online", "plant/new/state", "plant/end"}
    assert dict(retained)["plant/new/state"]["alarm"]


def test_two_gateways_on_one_host_keep_distinct_default_topics_in_any_order(broker, tmp_path):
    settings = MqttSettings(**broker.plain_settings | {"topic": None})

    def run_gateways(*names):
        with ExitStack() as stack:
            connections = {name: BrokerConnection(settings, str(tmp_path / name)) for name in names}
            for connection in connections.values():
                stack.enter_context(closing(connection)).connect()
            return {name: connection.topic for name, connection in connections.items()}

    topics = run_gateways("a", "b", "c")
    assert topics["a"] == f"asd-edge/{socket.gethostname()}"
    assert len(set(topics.values())) == 3
    assert run_gateways("c", "b", "a") == topics
    assert run_gateways("b") == {"b": topics["b"]}


def test_two_gateways_with_one_topic_both_stay_connected(broker, tmp_path, caplog):
    messages, settings = broker.subscribe(), MqttSettings(**broker.plain_settings)
    first, second = (BrokerConnection(settings, str(tmp_path / name)) for name in "ab")
    with closing(first), closing(second):
        first.connect()
        second.connect()
        first.publish_confirmed("plant/event", "1")
        wait_until(lambda: filter_payloads(messages, "event"))
        assert filter_payloads(messages, "online") == [True, True]
    assert "another gateway on this host uses the MQTT topic plant" in caplog.text


def test_a_broker_that_hangs_gets_a_bounded_backlog_of_states(broker, scorer):
    connection = BrokerConnection(MqttSettings(**broker.plain_settings))
    output = MqttOutput(connection)
    connection.connect()
    wait_until(connection.client.is_connected)
    broker.process.send_signal(signal.SIGSTOP)
    (reading,) = Stream(scorer, "id_00", sample_rate=SAMPLE_RATE).feed(synthesize_pcm("n"))
    for _ in range(3 * MAX_BACKLOG):  # 30 MB, which is more than a socket holds.
        output.write(WindowReport(0, "a", "x" * 10_000, reading, 2, SAMPLE_RATE, muted=False))
    assert output.dropped_count >= MAX_BACKLOG / 2
    output.close()
    connection.client.disconnect()


def render_entity_state(config, topics):
    """Return an entity's state, by Home Assistant's documented rules for the keys of `config`."""

    def render_template(entry, topic):
        template = entry.get("value_template", "{{ value_json | tojson }}")
        return jinja2.Template(template).render(value_json=topics[topic])

    assert config["availability_mode"] == "all"
    for entry in config["availability"]:
        if render_template(entry, entry["topic"]) != entry.get("payload_available", "online"):
            return "unavailable"
    return render_template(config, config["state_topic"])


def test_home_assistant_discovers_each_machine_and_never_shows_a_dead_sensor_as_ok(
    watch, config, broker
):
    settings = broker.plain_settings | {"home_assistant": True, "discovery_prefix": "plant/ha"}
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "stall_seconds": 600}
    messages = broker.subscribe()

    def get_configs():
        return {t: c for t, c in dict(list(messages)).items() if t.startswith("plant/ha/") and c}

    def render_states():
        topics = dict(list(messages))
        return {c["name"]: render_entity_state(c, topics) for c in get_configs().values()}

    gateway = watch(
        "--config", config(machine | {"name": "Pumpe Süd/1", "speed": 900}, mqtt=settings)
    )
    wait_until(lambda: filter_payloads(messages, "online") == [True])
    (device,) = {json.dumps(config["device"]) for config in get_configs().values()}
    assert json.loads(device)["name"] == "Pumpe Süd/1"
    assert len({config["unique_id"] for config in get_configs().values()}) == 4
    for topic in get_configs():
        assert re.fullmatch(r"plant/ha/(binary_)?sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)

    sent = 0
    for pattern, problem in (("n", "OFF"), ("S", "unavailable"), ("FFFF", "ON"), ("S", "ON")):
        gateway.send_pcm(synthesize_pcm(pattern))
        gateway.wait_for_scored(sent := sent + len(pattern))
        record = gateway.scored_records[-1]
        wait_until(
            lambda record=record: record in filter_payloads(messages, "Pumpe%20S%C3%BCd%2F1/state")
        )
        score = "unavailable" if pattern == "S" else str(record["score"])
        expected = {"Problem": problem, "Score": score, "Speed": "900.0"}
        assert render_states() == expected | {"Status": record["status"]}
    gateway.terminate()
    wait_until(lambda: set(render_states().values()) == {"unavailable"})

    watch("--config", config(machine, mqtt=settings))
    wait_until(lambda: [c["device"]["name"] for c in get_configs().values()] == ["id_00"] * 4)
