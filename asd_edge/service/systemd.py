"""Readiness and watchdog notifications for systemd."""

import os
import socket
import time
from contextlib import suppress

_HEARTBEATS_PER_TIMEOUT = 4


class SystemdNotifier:
    """Implements sd_notify(3). Outside a unit of `Type=notify`, it does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        timeout_seconds = int(os.environ.get("WATCHDOG_USEC") or 60e6) / 1e6
        self._interval_seconds = timeout_seconds / _HEARTBEATS_PER_TIMEOUT
        self._next_heartbeat_at = 0.0

    def send_heartbeat(self) -> None:
        """Send a heartbeat if one is due. Call it from the scoring loop, so a hang stops them."""
        if time.monotonic() >= self._next_heartbeat_at:
            self._next_heartbeat_at = time.monotonic() + self._interval_seconds
            self._send_message(b"READY=1\nWATCHDOG=1")

    def close(self) -> None:
        self._send_message(b"STOPPING=1")

    def _send_message(self, message: bytes) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto(message, socket.MSG_DONTWAIT, self._address)
