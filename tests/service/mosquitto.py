"""A real mosquitto on loopback."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess

from paho.mqtt.client import CallbackAPIVersion, Client

from gateway_helpers import (
    find_free_port,
    make_certificate,
    wait_until,
)

PASSWORD = "s3cret pass"


class Mosquitto:
    """A broker with an anonymous port for the test's clients, and one with TLS and a password."""

    def __init__(self, directory):
        self.directory, self.port, self.tls_port = directory, find_free_port(), find_free_port()
        self.clients = []
        make_certificate(directory)
        argv = ["mosquitto_passwd", "-b", "-c", "passwords", "edge", PASSWORD]
        subprocess.run(argv, cwd=directory, check=True, capture_output=True)
        (directory / "acl").write_text("user edge\ntopic #\n")
        (directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file passwords\nacl_file acl\n"
            "certfile ca.pem\nkeyfile key.pem\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
        )
        self.plain_settings = {
            "host": "127.0.0.1",
            "port": self.port,
            "tls": False,
            "topic": "plant",
        }
        self.tls_settings = self.plain_settings | {
            "port": self.tls_port,
            "tls": True,
            "username": "edge",
        }
        self.tls_settings["ca_file"] = str(directory / "ca.pem")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "install mosquitto, as `make gateway-programs` does"
        self.process = subprocess.Popen([program, "-c", "mosquitto.conf"], cwd=self.directory)
        wait_until(self._is_listening)

    def stop(self):
        self.process.kill()
        self.process.wait()
        for client in self.clients:
            client.disconnect()

    def restrict_topics(self, topic_filter):
        """Let the user `edge` use only `topic_filter`."""
        (self.directory / "acl").write_text(f"user edge\ntopic {topic_filter}\n")
        self.process.send_signal(signal.SIGHUP)

    def subscribe(self, topic_filter="plant/#"):
        """Return a list to which each (topic, payload) is appended, the retained ones first."""
        messages, subscribed, client = [], [], Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, m: messages.append(
            (m.topic, json.loads(m.payload or "null"))
        )
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic_filter, qos=1)
        client.loop_start()
        self.clients.append(client)
        wait_until(lambda: subscribed)
        return messages

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def filter_payloads(messages, topic, prefix="plant"):
    return [
        payload for message_topic, payload in list(messages) if message_topic == f"{prefix}/{topic}"
    ]
