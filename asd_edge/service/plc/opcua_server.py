"""The read-only OPC UA server."""

import hashlib
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from asyncua import Node, Server, ua
from asyncua.crypto.permission_rules import SimpleRoleRuleset, User, UserRole

from asd_edge import __version__
from asd_edge.errors import ConfigError
from asd_edge.service.plc.certificates import read_certificate, read_identity
from asd_edge.service.plc.messages import CONDITIONS, NO_DATA, MachineTags, StateUpdate
from asd_edge.service.settings.plc import OpcUaSettings

_PRODUCT_URI, _NAMESPACE_INDEX = "urn:asd-edge", 2
_HEARTBEAT_ID = ua.NodeId(1, _NAMESPACE_INDEX)
_CONDITION_VARIABLES = {name.title().replace("_", ""): name for name in CONDITIONS}
_VARIABLE_TYPES = {
    "Status": ua.VariantType.String,
    "Healthy": ua.VariantType.Boolean,
    "Score": ua.VariantType.Double,
    "Threshold": ua.VariantType.Double,
    "Speed": ua.VariantType.Double,
    "Time": ua.VariantType.DateTime,
} | dict.fromkeys(_CONDITION_VARIABLES, ua.VariantType.Boolean)
_BAD_QUALITIES = dict.fromkeys(("off", "starting", "learning"), ua.StatusCodes.BadOutOfService)
_BAD_QUALITIES[NO_DATA] = ua.StatusCodes.BadNoCommunication
_SECURE_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
_WRITE_REQUEST_ID = ua.NodeId(ua.ObjectIds.WriteRequest_Encoding_DefaultBinary)
_log = logging.getLogger(__name__)


class _ReadOnlyRuleset(SimpleRoleRuleset):  # type: ignore[misc]
    def check_validity(self, user: User, action_type_id: ua.NodeId, body: Any) -> bool:
        is_write = action_type_id == _WRITE_REQUEST_ID
        return not is_write and super().check_validity(user, action_type_id, body)


class _TrustedClients:
    """Accepts a client whose certificate is in `directory`. With no directory, it accepts all."""

    def __init__(self, directory: str | None) -> None:
        self._directory = directory

    def get_user(
        self,
        iserver: Any,
        username: str | None = None,
        password: str | None = None,
        certificate: bytes | None = None,
    ) -> User | None:
        """Return the user of a session, or None. `certificate` is that of its secure channel."""
        if not self._directory:
            return User(UserRole.User)
        for path in Path(self._directory).glob("*"):
            with suppress(ConfigError):  # A client may append the chain of its issuers.
                if certificate and certificate.startswith(read_certificate(path)):
                    return User(UserRole.User)
        if certificate:
            _log_rejection(hashlib.sha1(certificate).hexdigest().upper(), self._directory)
        return None


@lru_cache(100)  # A client retries every few seconds.
def _log_rejection(thumbprint: str, directory: str) -> None:
    _log.warning(
        "rejected the OPC UA client %s: its certificate is not in %s", thumbprint, directory
    )


class OpcUaServer:
    """Serves an object for each of `machine_names`."""

    def __init__(self, settings: OpcUaSettings, machine_names: Sequence[str]) -> None:
        self._settings, self._machine_names = settings, machine_names
        self._published_tags: dict[str, MachineTags] = {}
        self._published_values: dict[ua.NodeId, tuple[object, int]] = {}

    async def start(self) -> None:
        host, port = self._settings.host, self._settings.port
        self._server = server = Server(user_manager=_TrustedClients(self._settings.trusted_dir))
        application_uri = await self._configure_security()
        server.name = server.manufacturer_name = "asd-edge"
        server.product_uri, server.application_type = _PRODUCT_URI, ua.ApplicationType.Server
        await server.init()
        await server.set_application_uri(application_uri)
        now = datetime.now(timezone.utc)
        await server.set_build_info(_PRODUCT_URI, server.name, server.name, __version__, "0", now)
        await self._add_nodes()
        server.set_endpoint(f"opc.tcp://{f'[{host}]' if ':' in host else host}:{port}")
        try:
            await server.start()
        except OSError as error:
            raise ConfigError(f"cannot serve OPC UA on {host}:{port}: {error.strerror}") from error

    async def publish_state(self, update: StateUpdate) -> None:
        await self._write_value(_HEARTBEAT_ID, ua.VariantType.UInt32, update.heartbeat)
        for name, tags in update.machines.items():
            if tags != self._published_tags.get(name):
                self._published_tags[name] = tags
                bad_quality = _BAD_QUALITIES.get(tags.status, ua.StatusCodes.BadNoData)
                for variable, value in _build_values(tags).items():
                    node_id = _get_variable_id(name, variable)
                    quality = bad_quality if value is None else ua.StatusCodes.Good
                    await self._write_value(node_id, _VARIABLE_TYPES[variable], value, quality)

    async def _configure_security(self) -> str:
        """Set the policies and the certificate, and return the application's URI."""
        settings, server = self._settings, self._server
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        if not (settings.cert_file and settings.key_file and settings.trusted_dir):
            server.set_security_policy([ua.SecurityPolicyType.NoSecurity], _ReadOnlyRuleset())
            return f"{_PRODUCT_URI}:{socket.gethostname()}"
        if not os.path.isdir(settings.trusted_dir):
            raise ConfigError(f"trusted_dir {settings.trusted_dir} is not a directory")
        identity = read_identity(settings.cert_file, settings.key_file)
        if identity.application_uri == _PRODUCT_URI:  # It would take the machines' namespace.
            raise ConfigError(f"the URI in {settings.cert_file} must differ from {_PRODUCT_URI}")
        await server.load_certificate(identity.certificate)
        await server.load_private_key(identity.private_key)
        server.set_security_policy(_SECURE_POLICIES, _ReadOnlyRuleset())
        if version("asyncua").startswith("2."):
            # It attaches a new channel to an existing session before it checks the channel's
            # certificate. Without that lookup, a client that reconnects creates a new session.
            server.iserver.lookup_external_session = lambda _: None
        return identity.application_uri

    async def _add_nodes(self) -> None:
        await self._server.register_namespace(_PRODUCT_URI)
        objects = self._server.nodes.objects
        heartbeat = ua.Variant(0, ua.VariantType.UInt32)
        await _add_child(objects, _HEARTBEAT_ID, "Heartbeat", heartbeat)
        for name in self._machine_names:
            try:
                node_id = ua.NodeId(name, _NAMESPACE_INDEX)
                machine = await _add_child(objects, node_id, name)
                for variable, variant_type in _VARIABLE_TYPES.items():
                    value = ua.Variant(ua.get_default_value(variant_type), variant_type)
                    node_id = _get_variable_id(name, variable)
                    await _add_child(machine, node_id, variable, value)
            except ua.uaerrors.BadNodeIdExists:
                raise ConfigError(f"another machine has the OPC UA node ID {node_id}") from None
        await self.publish_state(StateUpdate(0, dict.fromkeys(self._machine_names, MachineTags())))

    async def _write_value(
        self,
        node_id: ua.NodeId,
        variant_type: ua.VariantType,
        value: object,
        quality: int = ua.StatusCodes.Good,
    ) -> None:
        if (value, quality) != self._published_values.get(node_id):
            self._published_values[node_id], now = (value, quality), datetime.now(timezone.utc)
            variant = ua.Variant() if value is None else ua.Variant(value, variant_type)
            data_value = ua.DataValue(
                variant, ua.StatusCode(quality), SourceTimestamp=now, ServerTimestamp=now
            )
            await self._server.write_attribute_value(node_id, data_value)


def _build_values(tags: MachineTags) -> dict[str, object]:
    """Return the value of each variable, or None where its quality is bad."""
    values: dict[str, object] = {
        "Status": tags.status,
        "Healthy": tags.is_healthy,
        "Score": tags.score,
        "Threshold": tags.threshold,
        "Speed": tags.speed,
        "Time": tags.time and datetime.fromtimestamp(tags.time, timezone.utc),
    }
    for variable, condition in _CONDITION_VARIABLES.items():
        # An active condition is always valid. "No alarm" is valid only with a verdict.
        needs_verdict = condition in ("alarm", "warning", "trend")
        is_known = tags.has_verdict if needs_verdict else tags.status != NO_DATA
        values[variable] = condition in tags.conditions or (False if is_known else None)
    return values


def _get_variable_id(machine_name: str, variable: str) -> ua.NodeId:
    return ua.NodeId(f"{machine_name}.{variable}", _NAMESPACE_INDEX)


async def _add_child(parent: Node, node_id: ua.NodeId, name: str, *value: ua.Variant) -> Node:
    """Add an object to `parent` or, with a `value`, a variable."""
    method_name = "add_variable" if value else "add_object"
    if hasattr(parent, f"{method_name}_with_id"):  # From asyncua 3, only these take a node ID.
        method_name += "_with_id"
    add_node = getattr(parent, method_name)
    return await add_node(node_id, ua.QualifiedName(name, _NAMESPACE_INDEX), *value)
