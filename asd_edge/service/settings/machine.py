"""The table `[[machine]]`, and those nested in it."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo

from asd_edge import limits
from asd_edge.audio.tables.options import TableOptions
from asd_edge.durations import parse_duration
from asd_edge.errors import ConfigError
from asd_edge.gateway.alarms import AlarmRule, reject_removed_keys
from asd_edge.gateway.parts.orders import (
    check_speed_and_orders,
    collect_orders,
    compute_bearing_orders,
)
from asd_edge.names import check_name
from asd_edge.service.settings.plc import MAX_MODBUS_SLOT
from asd_edge.service.settings.table import (
    ConfigPath,
    SettingsTable,
    match_choice,
    resolve_config_path,
)
from asd_edge.service.settings.values import MAX_SECONDS, check_topic
from asd_edge.shared_constants import DEFAULT_GRACE_SECONDS
from asd_edge.text import is_network_address
from asd_edge.velocity_zones import are_valid_limits

SampleFormat = Literal["S16_LE", "S24_LE", "S24_3LE", "S32_LE", "FLOAT_LE"]
AccelerationUnit = Literal["g", "mg", "m/s2"]
SourceKind = Literal["stdin", "recordings", "alsa", "rtsp", "command"]
_SIGNAL_KEYS = {
    "running": ("running_file", "running_topic", "running_plc"),
    "speed": ("speed", "speed_file", "speed_topic", "speed_plc"),
}
_SELF_DESCRIBING_KINDS = ("recordings", "rtsp")  # Their audio carries its own format.


def _resolve_model(model: str, info: ValidationInfo) -> str:
    if info.context and is_network_address(model):
        raise ValueError("the model must be a file; an address is a machine's source")
    return resolve_config_path(model, info)


def _resolve_source(source: str, info: ValidationInfo) -> str:
    return resolve_config_path(source, info) if _classify_source(source) == "recordings" else source


ModelPath = Annotated[str, AfterValidator(_resolve_model)]


class AlarmSettings(SettingsTable):
    """`[alarm]` and `[machine.alarm]`."""

    raise_seconds: float = Field(
        default=AlarmRule().raise_seconds,
        description="Seconds of accumulated anomalous audio that raise an alarm. Half raise a "
        "warning.",
    )
    clear_seconds: float = Field(
        default=AlarmRule().clear_seconds,
        description="Seconds of accumulated normal audio that clear the alarm and the warning.",
    )

    @classmethod
    def check_keys(cls, keys: Collection[str]) -> None:
        reject_removed_keys(keys)
        super().check_keys(keys)

    def check_consistency(self) -> None:
        self.to_rule()  # It checks the ranges.

    def to_rule(self) -> AlarmRule:
        return AlarmRule(raise_seconds=self.raise_seconds, clear_seconds=self.clear_seconds)


class BearingSettings(SettingsTable):
    """`[machine.bearing]`."""

    element_count: int = Field(description="The number of balls or rollers in one row.")
    element_diameter: float = Field(description="Their diameter.")
    pitch_diameter: float = Field(
        description="The diameter of the circle through their centres, in the same unit."
    )
    contact_angle: float = Field(default=0, description="The contact angle, in degrees.")

    def check_consistency(self) -> None:
        self.to_orders()  # It checks the ranges.

    def to_orders(self) -> dict[str, float]:
        return compute_bearing_orders(
            self.element_count, self.element_diameter, self.pitch_diameter, self.contact_angle
        )


class VelocitySettings(SettingsTable):
    """`[machine.velocity]`."""

    unit: Annotated[AccelerationUnit, match_choice(AccelerationUnit)] = Field(
        description="The unit of acceleration."
    )
    scale: float = Field(
        ge=1e-12,
        le=1e12,
        description="The acceleration of a sample of 1.",
    )
    limits: tuple[float, ...] = Field(
        default=(), strict=False, description="The upper limits of the zones A, B and C, in mm/s."
    )

    def check_consistency(self) -> None:
        if self.limits and not are_valid_limits(self.limits):
            raise ConfigError(f"limits must be three increasing numbers, not {list(self.limits)}")


class MachineSettings(SettingsTable):
    """`[[machine]]`."""

    _recordings: list[Path] | None = None

    id: str | None = Field(
        default=None, description="The machine's ID in the model. Optional if the model has one."
    )
    name: str | None = Field(
        default=None, description="The machine's name in every output. By default its ID."
    )
    model: ModelPath | None = Field(
        default=None, description="A model file for this machine, in place of the top-level one."
    )
    source: Annotated[str, AfterValidator(_resolve_source)] | None = Field(
        default=None,
        repr=False,
        description="`-` for stdin, `alsa:DEVICE`, an `rtsp://` or `rtsps://` address, or a file "
        "or directory of recordings.",
    )
    command: tuple[str, ...] = Field(
        default=(),
        repr=False,
        strict=False,
        description="In place of `source`: a program that writes WAV or raw PCM, and its "
        "arguments. No shell runs it.",
    )
    rate: int | None = Field(
        default=None,
        ge=1,
        le=limits.MAX_SAMPLE_RATE,
        description="The sample rate of raw PCM or tables, in Hz. For `alsa:`, 48000 by default.",
    )
    channels: int | None = Field(
        default=None,
        ge=1,
        le=limits.MAX_CHANNELS,
        description="The channel count of raw PCM. By default 1, or 2 for `alsa:`.",
    )
    channel: int | None = Field(
        default=None,
        ge=0,
        le=limits.MAX_CHANNELS - 1,
        description="The index of the channel to score. By default the model's.",
    )
    column: str | None = Field(
        default=None,
        description="The column of recordings that are tables. By default the model's.",
    )
    sample_format: Annotated[SampleFormat, match_choice(SampleFormat)] = Field(
        default="S16_LE", description="The sample format of raw PCM or `alsa:`, by its ALSA name."
    )
    stall_seconds: float = Field(
        default=5,
        ge=0.5,
        le=MAX_SECONDS,
        description="Seconds without audio after which the source counts as stalled.",
    )
    running_file: ConfigPath | None = Field(
        default=None,
        description="A file that holds `0`, `off`, `false` or `stopped` while the machine is off.",
    )
    running_topic: str | None = Field(
        default=None, description="A retained MQTT topic, in place of `running_file`."
    )
    running_plc: str | None = Field(
        default=None, description="A PLC's name, `/` and an address, in place of `running_file`."
    )
    speed_file: ConfigPath | None = Field(
        default=None, description="A file that holds the machine's current speed."
    )
    speed_topic: str | None = Field(
        default=None, description="An MQTT topic, in place of `speed_file`."
    )
    speed_plc: str | None = Field(
        default=None, description="A PLC's name, `/` and an address, in place of `speed_file`."
    )
    speed_scale: float = Field(
        default=1,
        ge=1e-9,
        le=1e9,
        description="The factor from the speed signal to the unit of the model's speeds.",
    )
    speed_timeout_seconds: float = Field(
        default=30,
        ge=0,
        le=MAX_SECONDS,
        description="Seconds without an update after which the speed is unknown. 0 sets no limit.",
    )
    grace_seconds: float = Field(
        default=DEFAULT_GRACE_SECONDS,
        ge=0,
        le=MAX_SECONDS,
        description="Seconds of audio that get no verdict after the machine starts.",
    )
    modbus_slot: int | None = Field(
        default=None,
        ge=1,
        le=MAX_MODBUS_SLOT,
        description="The machine's block of Modbus registers. By default the one that it last had.",
    )
    alarm: AlarmSettings | None = Field(
        default=None, description="An alarm rule for this machine, in place of `[alarm]`."
    )
    ca_file: ConfigPath | None = Field(
        default=None, description="The certificate to trust for an `rtsps://` source."
    )
    check_certificate: bool = Field(
        default=True, description="Whether to verify the certificate of an `rtsps://` source."
    )
    learn: str | None = Field(
        default=None,
        description="The length of the learning period, such as `3d`, if the model lacks `id`.",
    )

    full_scale: float | None = Field(
        default=None,
        ge=limits.MIN_FULL_SCALE,
        le=limits.MAX_FULL_SCALE,
        description="The sample value that counts as clipped, in a model that `learn` creates.",
    )
    speed: float | None = Field(
        default=None, description="A fixed speed, in place of a speed signal."
    )
    rpm_scale: float = Field(
        default=1, ge=1e-6, le=1e6, description="The factor from the model's speeds to rpm."
    )
    orders: dict[str, float] = Field(
        default={}, description="Each part's repetitions per turn of the shaft, by its name."
    )
    bearing: BearingSettings | None = Field(
        default=None, description="A bearing's geometry, which gives the orders of its parts."
    )
    velocity: VelocitySettings | None = Field(
        default=None, description="An accelerometer's unit, for the page to show its velocity."
    )

    def check_consistency(self) -> None:
        orders = self.part_orders  # It checks them.
        if self.speed is not None:
            check_speed_and_orders(self.speed, orders)
        if self.name is not None:
            check_name(self.name, "machine's name")
        if self.learn is not None:
            if self.id is None:
                raise ConfigError("learn needs the machine's id")
            check_name(self.id, "machine ID")
            if parse_duration(self.learn) < limits.MIN_NORMAL_SECONDS:
                minimum = f"{limits.MIN_NORMAL_SECONDS}s"
                raise ConfigError(f"learn must be at least {minimum}, not {self.learn!r}")
        check_topic(self.running_topic, "running_topic")
        check_topic(self.speed_topic, "speed_topic")
        for kind in _SIGNAL_KEYS:
            if len(keys := self._list_signal_keys(kind)) > 1:
                raise ConfigError(f"give either {keys[0]} or {keys[1]}")
        if bool(self.source) == bool(self.command):
            raise ConfigError("give either a source or a command")
        if self.rate is None and self.kind == "command":
            raise ConfigError("raw PCM needs its sample rate: give the rate")
        is_raw_pcm = self.rate and self.kind in ("stdin", "command")
        channel_count = self.channels or (1 if is_raw_pcm else None)
        if self.pipe_key and self.channel and channel_count and self.channel >= channel_count:
            raise ConfigError(f"there is no channel {self.channel} with channels = {channel_count}")
        if self.source and self.kind == "rtsp":
            _check_rtsp_address(self.source)
        if self.ca_file and not (self.source or "").startswith("rtsps://"):
            raise ConfigError("ca_file needs an rtsps:// source")

    def get_signal_key(self, kind: str) -> str | None:
        """Return the key that sets the signal `kind`, `running` or `speed`.

        None means that the signal comes from operator commands.
        """
        return next(iter(self._list_signal_keys(kind)), None)

    def _list_signal_keys(self, kind: str) -> list[str]:
        return [key for key in _SIGNAL_KEYS[kind] if getattr(self, key) is not None]

    @property
    def part_orders(self) -> dict[str, float]:
        """The orders of `bearing` and `orders` together."""
        bearing_orders = self.bearing.to_orders() if self.bearing else {}
        return collect_orders([*bearing_orders.items(), *self.orders.items()])

    @property
    def table(self) -> TableOptions:
        return TableOptions(self.rate, self.column)

    def with_recordings(self, paths: list[Path] | None) -> "MachineSettings":
        """Return a copy that reads only `paths` of its directory `source`, or all if it is None."""
        machine = self.model_copy()
        machine._recordings = paths
        return machine

    @property
    def recordings(self) -> list[Path] | None:
        """The argument of `with_recordings`. No key of the config sets it."""
        return self._recordings

    @property
    def kind(self) -> SourceKind:
        return _classify_source(self.source) if self.source else "command"

    @property
    def pipe_key(self) -> object:
        """Equal for machines whose audio comes through one pipe. None if it cannot be shared."""
        return None if self.kind in _SELF_DESCRIBING_KINDS else self.source or self.command


def _classify_source(source: str) -> SourceKind:
    if source == "-":
        return "stdin"
    if source.startswith("alsa:"):
        return "alsa"
    return "rtsp" if is_network_address(source) else "recordings"


def _check_rtsp_address(address: str) -> None:
    # No message includes the address, which may hold a password.
    if not address.startswith(("rtsp://", "rtsps://")):
        raise ConfigError("an address must start with rtsp:// or rtsps://; use command for others")
    try:
        parts = urlsplit(address)
        is_valid = parts.hostname and parts.port != 0
        is_valid = is_valid and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        is_valid = False
    if not is_valid or len(address.split()) > 1:
        raise ConfigError(
            "the RTSP address is not valid. In a password, write / as %2F, ? as %3F, # as %23, "
            "@ as %40 and a space as %20"
        )
