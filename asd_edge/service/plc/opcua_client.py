"""Reads signals from an OPC UA server."""

import time
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from asyncua import Client, ua
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

from asd_edge.service.plc.certificates import read_certificate, read_identity
from asd_edge.service.plc.polling import REQUEST_TIMEOUT_SECONDS
from asd_edge.service.settings.plc import PlcSettings
from asd_edge.service.settings.values import read_secret
from asd_edge.service.signals.base import MAX_VALUE_BYTES, SignalValue

_DEFAULT_PORT = 4840
# A PLC has few sessions, so that of a gateway which was killed must expire soon.
_SESSION_TIMEOUT_MS = 30_000


class OpcUaClient:
    """A `PlcClient` of the node IDs `addresses`. It sends only read requests.

    Raises:
        ConfigError: A certificate, the key or the password cannot be read.
    """

    def __init__(self, settings: PlcSettings, addresses: Sequence[str]) -> None:
        self._settings, self._addresses, url = settings, addresses, urlsplit(settings.url)
        self._url = url._replace(netloc=url.netloc if url.port else f"{url.netloc}:{_DEFAULT_PORT}")
        self._password = read_secret(settings.password, settings.password_file)
        self._identity = None
        if settings.cert_file and settings.key_file and settings.server_cert_file:
            self._identity = read_identity(settings.cert_file, settings.key_file)
            self._server_certificate = read_certificate(settings.server_cert_file)

    async def connect(self) -> None:
        self._client = client = Client(self._url.geturl(), REQUEST_TIMEOUT_SECONDS)
        client.name = client.description = "asd-edge"
        client.session_timeout = _SESSION_TIMEOUT_MS
        if self._settings.username and self._password:
            client.set_user(self._settings.username)
            client.set_password(self._password)
        if identity := self._identity:
            client.application_uri = identity.application_uri
            await client.set_security(
                SecurityPolicyBasic256Sha256,
                identity.certificate,
                identity.private_key,
                server_certificate=self._server_certificate,
                mode=ua.MessageSecurityMode.SignAndEncrypt,
            )
        await client.connect()
        namespaces = await client.get_namespace_array()
        node_ids = [_resolve_node_id(address, namespaces) for address in self._addresses]
        self._nodes = list(map(client.get_node, node_ids))

    async def read_values(self) -> dict[str, SignalValue | str]:
        data_values = await self._client.read_attributes(self._nodes)
        return dict(zip(self._addresses, map(_decode_value, data_values), strict=True))

    async def disconnect(self) -> None:
        with suppress(Exception):  # The connection may already be lost.
            await self._client.disconnect()


def _resolve_node_id(address: str, namespaces: list[str]) -> ua.NodeId:
    """Return the node ID `address`. With a namespace that the server lacks, it matches no node."""
    index = 0
    if address.startswith("ns"):
        key, _, namespace = address.partition(";")[0].partition("=")
        index = int(namespace) if key == "ns" else [*namespaces, namespace].index(namespace)
        address = address.partition(";")[2]
    if address.startswith("s="):  # `from_string` would split it at a semicolon.
        return ua.NodeId(address[2:], index)
    return ua.NodeId.from_string(f"ns={index};{address}")


def _decode_value(data_value: ua.DataValue) -> SignalValue | str:
    if data_value.StatusCode and not data_value.StatusCode.is_good():
        return f"has the quality {data_value.StatusCode.name}"
    value = data_value.Value and data_value.Value.Value
    if not isinstance(value, int | float | str):
        return f"holds a {type(value).__name__}; expected a number, a boolean or a string"
    text = value.strip()[:MAX_VALUE_BYTES] if isinstance(value, str) else f"{value:.7g}"
    return SignalValue(text, time.monotonic())
