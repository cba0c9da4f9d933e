"""The top level of the gateway's config file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from asd_edge.config import read_toml
from asd_edge.errors import ConfigError
from asd_edge.service.settings.machine import AlarmSettings, MachineSettings, ModelPath
from asd_edge.service.settings.outputs import (
    ClipSettings,
    MetricsSettings,
    MqttSettings,
    NotifySettings,
    PageSettings,
)
from asd_edge.service.settings.plc import ModbusSettings, OpcUaSettings, PlcAddress, PlcSettings
from asd_edge.service.settings.table import (
    ConfigPath,
    SettingsTable,
    match_choice,
)
from asd_edge.service.state import get_default_state_dir

EngineName = Literal["auto", "trt", "cuda", "cpu"]
# Each uses two pipes, and a process may open 1024 files by default.
MAX_STREAMS = 256


class GatewaySettings(SettingsTable):
    """The top level of the file."""

    model: ModelPath | None = Field(
        default=None, description="The model file of each machine that names none."
    )
    engine: Annotated[EngineName, match_choice(EngineName)] = Field(
        default="auto", description="The inference engine. Only `auto` falls back to a slower one."
    )
    threads: int | None = Field(
        default=None, description="The number of CPU threads for inference."
    )
    state_dir: ConfigPath | None = Field(
        default=None,  # No history. `read_settings` always sets it.
        description="The directory of the history. By default systemd's state directory, or one "
        "under `~/.local/state/asd-edge`.",
    )
    alarm: AlarmSettings = Field(
        default_factory=AlarmSettings, description="The alarm rule of each machine that has none."
    )
    machine: tuple[MachineSettings, ...] = Field(
        default=(), strict=False, description=f"The machines to watch, at most {MAX_STREAMS}."
    )
    clips: ClipSettings | None = Field(default=None, description="Saves the audio of alarms.")
    page: PageSettings | None = Field(default=None, description="Serves the web page.")
    mqtt: MqttSettings | None = Field(default=None, description="Publishes to an MQTT broker.")
    metrics: MetricsSettings | None = Field(default=None, description="Serves Prometheus metrics.")
    notify: tuple[NotifySettings, ...] = Field(
        default=(), strict=False, description="Sends events by mail, chat or webhook."
    )
    modbus: ModbusSettings | None = Field(default=None, description="Serves Modbus TCP.")
    opcua: OpcUaSettings | None = Field(default=None, description="Serves OPC UA.")
    plc: tuple[PlcSettings, ...] = Field(
        default=(), strict=False, description="The PLCs and drives to read signals from."
    )

    def check_consistency(self) -> None:
        if (count := len(self.machine)) > MAX_STREAMS:
            raise ConfigError(f"one process watches at most {MAX_STREAMS} machines, not {count}")
        if not self.model and not all(machine.model or machine.learn for machine in self.machine):
            raise ConfigError("name the model, at the top of the file or for each machine")
        if not self.state_dir and any(machine.learn for machine in self.machine):
            raise ConfigError("learn needs a state_dir")
        for pipe_key in {machine.pipe_key for machine in self.machine} - {None}:
            _check_shared_pipe([m for m in self.machine if m.pipe_key == pipe_key])
        for machine in self.machine:
            can_get_speed = machine.get_signal_key("speed") or machine.kind == "recordings"
            if machine.part_orders and not (can_get_speed or self.page):  # It serves the HTTP API.
                raise ConfigError(
                    "orders and a bearing need the shaft's speed, in rpm: give the machine a "
                    "speed, or a speed signal such as speed_file"
                )
        for key in ("running_topic", "speed_topic"):
            if self.mqtt is None and any(getattr(machine, key) for machine in self.machine):
                raise ConfigError(f"{key} needs an [mqtt] table")
        self._check_plc_addresses()

    def _check_plc_addresses(self) -> None:
        if len(plcs := {plc.name: plc for plc in self.plc}) < len(self.plc):
            raise ConfigError("give each [[plc]] its own name")
        for machine in self.machine:
            for text in filter(None, (machine.running_plc, machine.speed_plc)):
                plc_name, address = PlcAddress.from_text(text)
                if plc_name not in plcs:
                    raise ConfigError(
                        f"{text!r} must start with the name of a [[plc]] table, and a /; "
                        f"known: {', '.join(plcs) or 'none'}"
                    )
                plcs[plc_name].check_address(address)


def read_settings(path: Path) -> GatewaySettings:
    """Return the settings in the TOML file at `path`, or raise a `ConfigError`."""
    values = read_toml(path)
    values.setdefault("state_dir", str(get_default_state_dir(path)))
    return GatewaySettings.from_values(values, path)


def _check_shared_pipe(machines: list[MachineSettings]) -> None:
    channels = [machine.channel for machine in machines]
    if machines[0].kind == "stdin" and len({channel or 0 for channel in channels}) < len(channels):
        raise ConfigError("only one machine can read stdin, unless each has its own channel")
    pcm_formats = {(machine.rate, machine.channels, machine.sample_format) for machine in machines}
    if len(set(channels)) > 1 and len(pcm_formats) > 1:
        raise ConfigError("machines on one source need the same rate, channels and sample_format")
