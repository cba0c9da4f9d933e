import os
import socket
import threading

import pytest

from asd_edge.service.systemd import SystemdNotifier


@pytest.fixture
def notify_socket(tmp_path_factory):
    """A mock of systemd's end of the socket."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(str(tmp_path_factory.mktemp("systemd") / "notify"))
        server.settimeout(60)
        yield server


def test_a_gateway_sends_ready_watchdog_and_stopping(watch, config, notify_socket):
    variables = {"NOTIFY_SOCKET": notify_socket.getsockname(), "WATCHDOG_USEC": "1000000"}
    gateway = watch("--config", config(), env=os.environ | variables)
    assert b"READY=1" in notify_socket.recv(99).split()
    assert b"WATCHDOG=1" in notify_socket.recv(99).split()
    gateway.process.terminate()
    while notify_socket.recv(99) != b"STOPPING=1":
        pass
    assert gateway.terminate() == 0


def test_heartbeats_come_only_from_the_scoring_loop(notify_socket, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", notify_socket.getsockname())
    monkeypatch.setenv("WATCHDOG_USEC", "1000")
    SystemdNotifier().send_heartbeat()
    notify_socket.recv(99)
    threading.Event().wait(0.1)  # 100 watchdog timeouts.
    notify_socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        notify_socket.recv(99)
