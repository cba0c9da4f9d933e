"""The tables and keys of the gateway's config file."""

from asd_edge.service.settings.gateway import MAX_STREAMS, GatewaySettings, read_settings
from asd_edge.service.settings.machine import AlarmSettings, MachineSettings, VelocitySettings
from asd_edge.service.settings.outputs import (
    ClipSettings,
    MetricsSettings,
    MqttSettings,
    NotifySettings,
    PageSettings,
)
from asd_edge.service.settings.values import is_loopback, read_secret

__all__ = [
    "MAX_STREAMS",
    "AlarmSettings",
    "ClipSettings",
    "GatewaySettings",
    "MachineSettings",
    "MetricsSettings",
    "MqttSettings",
    "NotifySettings",
    "PageSettings",
    "VelocitySettings",
    "is_loopback",
    "read_secret",
    "read_settings",
]
