"""The choice between MQTT 5 and 3.1.1, against mosquitto behind a proxy that refuses MQTT 5."""

import re
import select
import socket
import socketserver
from contextlib import closing, suppress

import pytest
from mosquitto import filter_payloads
from paho.mqtt.client import MQTTv5, MQTTv311
from webhook import run_server

from asd_edge.gateway.events import EventKind
from asd_edge.service.broker import BrokerConnection
from asd_edge.service.outputs.mqtt import MqttOutput
from asd_edge.service.reports import Event
from asd_edge.service.settings import MqttSettings
from gateway_helpers import (
    wait_until,
)


class VersionFilter(socketserver.BaseRequestHandler):
    """Relays to mosquitto, but answers an MQTT 5 CONNECT with the next of `server.refusals`."""

    def handle(self):
        packet = self.request.recv(4096)
        version = packet[packet.index(b"MQTT") + 4]
        if version == 5 and (refusal := next(self.server.refusals, None)) is not None:
            self.request.sendall(refusal.removeprefix(b"hang"))
            while refusal == b"hang" and self.request.recv(4096):
                pass
            return
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as upstream:
            peers = {self.request: upstream, upstream: self.request}
            upstream.sendall(packet)
            with suppress(OSError):
                while content := (source := select.select(peers, [], [])[0][0]).recv(4096):
                    peers[source].sendall(content)


@pytest.mark.parametrize(
    ("refusals", "expected_protocol"),
    [
        pytest.param([b"\x20\x02\x00\x01"] * 9, MQTTv311, id="unacceptable version"),
        pytest.param([b""] * 9, MQTTv311, id="closed with no CONNACK"),
        pytest.param([b"hang"] * 9, MQTTv311, id="no response"),
        pytest.param([b""], MQTTv5, id="a proxy whose broker was starting"),
    ],
)
def test_only_a_broker_without_mqtt_5_gets_3_1_1(
    broker, caplog, monkeypatch, refusals, expected_protocol
):
    monkeypatch.setattr("asd_edge.service.broker._MIN_RECONNECT_SECONDS", 0.01)
    if b"hang" in refusals:
        monkeypatch.setattr("asd_edge.service.mqtt_client._CONNACK_TIMEOUT_SECONDS", 0.1)
    messages, event = broker.subscribe(), Event(EventKind.ALARM_RAISED, 0, machine="a")
    with run_server(VersionFilter) as server:
        server.refusals, server.broker_port = iter(refusals), broker.port
        settings = MqttSettings(**broker.plain_settings | {"port": server.server_port})
        with (
            closing(BrokerConnection(settings)) as connection,
            closing(MqttOutput(connection)) as output,
        ):
            output.write(event)
            connection.connect()
            assert wait_until(output.take_delivery_acks) == [event.id]
            # The event may be acknowledged during the negotiation.
            client, expects_mqtt_5 = connection.client, expected_protocol == MQTTv5
            wait_until(lambda: not client.is_negotiating and client.uses_mqtt_5 == expects_mqtt_5)
    assert wait_until(lambda: filter_payloads(messages, "a/event")) == [event.to_record()]
    expected_log = ["lacks MQTT 5"] * (expected_protocol == MQTTv311)
    assert re.findall("lacks MQTT 5|closed|refused", caplog.text) == expected_log
