"""A gateway between a PLC that gives its signals and the clients that read its state."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import pytest
from plc_rig import ModbusDevice, decode_floats, extract_texts, poll_in_background, run_async
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from asd_edge.errors import ConfigError
from asd_edge.service.plc import worker
from asd_edge.service.plc.bridge import apply_poll_result
from asd_edge.service.plc.messages import NO_DATA, MachineTags, PollResult, StateUpdate
from asd_edge.service.settings import GatewaySettings, MachineSettings
from asd_edge.service.signals.base import SignalValue
from asd_edge.service.signals.machine_signals import MachineSignals
from gateway_helpers import find_free_port, synthesize_pcm, wait_until
from helpers import SAMPLE_RATE

MODBUS_PLC = {"name": "plc", "url": "modbus://127.0.0.1"}
OPCUA_PLC = {"name": "plc", "url": "opc.tcp://127.0.0.1"}


def read_slot(port, slot):
    """Return the slot's registers, or an empty list if no server listens."""
    client = ModbusTcpClient("127.0.0.1", port=port, retries=0)
    with suppress(ModbusException, ConnectionError), client:
        return client.read_input_registers(20 * slot, count=20).registers
    return []


def find_plc_process(gateway):
    tasks = Path(f"/proc/{gateway.process.pid}/task").glob("*/children")
    process_ids = " ".join(path.read_text() for path in tasks).split()
    return next(int(n) for n in process_ids if "plc" in Path(f"/proc/{n}/cmdline").read_text())


def test_signals_come_from_a_plc_and_states_reach_both_servers_across_restarts(watch, config):
    def score_until(letters, **fields):
        def score_next_windows():
            count = len(gateway.scored_records) + len(letters)
            gateway.send_pcm(synthesize_pcm(letters))
            gateway.wait_for_scored(count)
            return fields.items() <= gateway.scored_records[-1].items()

        wait_until(score_next_windows)

    run_async((plc := ModbusDevice([0, 14_505])).start())
    modbus, opcua = {"port": find_free_port()}, {"port": find_free_port()}
    machine = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE, "stall_seconds": 600}
    signals = {"running_plc": "plc/coil/0", "speed_plc": "plc/holding/1", "speed_scale": 0.1}
    path = config(
        machine | signals | {"grace_seconds": 0}, state_dir="state", modbus=modbus, opcua=opcua
    )
    path.write_text(
        f"{path.read_text()}[[plc]]\nname = 'plc'\nurl = '{plc.url}'\npoll_seconds = 0.1\n"
    )
    gateway = watch("--config", path)
    nodes = "ns=2;s=id_00.Status", "ns=2;s=id_00.Alarm"
    with poll_in_background({"url": f"opc.tcp://127.0.0.1:{opcua['port']}"}, nodes) as results:

        def wait_for_state(registers, *values):
            wait_until(lambda: read_slot(modbus["port"], 1)[:4] == registers)
            wait_until(lambda: tuple(extract_texts(results[-1]).values()) == values)

        wait_for_state([0, 0, 0, 0], NO_DATA, "has the quality BadNoCommunication")
        score_until("nn", status="off", speed=1450.5)
        wait_for_state([10, 0, 0, 0], "off", "has the quality BadOutOfService")
        plc.registers[0] = 1
        score_until("FF", alarm=True)
        wait_for_state([2, 0, 1, 1], "anomalous", "1")
        record = gateway.scored_records[-1]
        expected = pytest.approx((record["score"], record["threshold"], 1450.5))
        wait_until(lambda: decode_floats(read_slot(modbus["port"], 1)[4:10]) == expected)
    assert read_slot(modbus["port"], 0)[0] > 0  # The heartbeat.
    gateway.kill()
    wait_until(lambda: not read_slot(modbus["port"], 1))

    new_machine = {"id": "id_01", "command": ["sleep", "600"], "rate": SAMPLE_RATE}
    gateway = watch("--config", config(new_machine, machine, state_dir="state", modbus=modbus))
    wait_until(lambda: read_slot(modbus["port"], 1)[:4] == [0, 0, 1, 1])  # Its stored alarm.
    assert read_slot(modbus["port"], 2)[1:4] == [0, 0, 0]
    os.kill(find_plc_process(gateway), signal.SIGKILL)
    gateway.send_pcm(synthesize_pcm("S"))
    wait_until(lambda: read_slot(modbus["port"], 1)[:4] == [31, 0, 1, 1])


def test_a_lost_source_withdraws_the_verdict_before_it_stalls(watch, config, tmp_path):
    (audio_path := tmp_path / "audio.raw").write_bytes(synthesize_pcm("nn").tobytes())
    script = 'cat "$0" || exit; while [ -e "$0" ]; do sleep 0.05; done'
    machine = {"id": "id_00", "rate": SAMPLE_RATE, "stall_seconds": 600}
    machine["command"], port = ["sh", "-c", script, str(audio_path)], find_free_port()
    watch("--config", config(machine, state_dir="state", modbus={"port": port}))
    wait_until(lambda: read_slot(port, 1)[:2] == [1, 1])
    audio_path.unlink()
    wait_until(lambda: read_slot(port, 1)[:2] == [0, 0])


def test_a_lost_plc_means_running_at_an_unknown_speed(monkeypatch):
    def poll_at(seconds):
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        return signals.poll()

    keys = {"source": "-", "running_plc": "plc/coil/0", "speed_plc": "plc/input/0"}
    signals = MachineSignals(MachineSettings(**keys, speed_timeout_seconds=0), "pump")
    sources = list(signals.sources.values())
    values = {"coil/0": SignalValue("0", 0), "input/0": SignalValue("900", 0)}
    apply_poll_result(PollResult("plc", values), sources)
    assert poll_at(6) == (True, None, "speed_plc plc/input/0 has not been read for 5 s")
    apply_poll_result(PollResult("plc", {}, "has no connection"), sources)
    assert poll_at(4) == (False, 900, None)
    assert poll_at(6) == (True, None, "speed_plc plc/input/0 has no connection")
    apply_poll_result(PollResult("plc", dict.fromkeys(values, "has bad quality")), sources)
    apply_poll_result(PollResult("other", values), sources)
    assert poll_at(1) == (True, None, "speed_plc plc/input/0 has bad quality")


def test_verdicts_are_withdrawn_while_scoring_hangs(monkeypatch):
    class RecordingServer(list):
        async def publish_state(self, update):
            self.append(update)
            if len(self) == 2:
                gateway_connection.close()

    monkeypatch.setattr(worker, "_UPDATE_TIMEOUT_SECONDS", 0.01)
    gateway_connection, connection = Pipe()
    gateway_connection.send(StateUpdate(7, {"pump": MachineTags("normal", 0.5, 3, 900)}))
    with pytest.raises(EOFError):
        asyncio.run(worker.relay_updates(connection, [updates := RecordingServer()]))
    assert updates[1] == StateUpdate(7, {"pump": MachineTags(NO_DATA, None, 3, None)})


@pytest.mark.parametrize(
    ("tables", "address", "expected_message"),
    [
        ({}, "plc/coil/0", r"must start with the name of a \[\[plc"),
        ({"plc": [MODBUS_PLC, OPCUA_PLC]}, None, "its own name"),
        ({"plc": [MODBUS_PLC]}, "plc/40001", "no Modbus address"),
        ({"plc": [MODBUS_PLC]}, "plc/holding/7.16", "no Modbus address"),
        ({"plc": [MODBUS_PLC]}, "plc/input/65535/float32", "no Modbus address"),
        ({"plc": [OPCUA_PLC]}, "plc/Pump.Speed", "no OPC UA node ID"),
        ({"plc": [OPCUA_PLC | {"unit": 2}]}, None, "unit does not apply"),
        ({"plc": [OPCUA_PLC | {"url": "opc.tcp://a:b@127.0.0.1"}]}, None, "with no user$"),
        ({"plc": [OPCUA_PLC | {"url": "opc.tcp://plc.example"}]}, None, "needs cert_file"),
        ({"opcua": {"host": "0.0.0.0"}}, None, "needs cert_file, key_file, trusted_dir"),
        ({"opcua": {"cert_file": "a", "key_file": "b"}}, None, "trusted_dir is missing"),
    ],
)
def test_an_invalid_config_is_rejected(tables, address, expected_message):
    values = {"model": "pump.onnx", "machine": [{"source": "-", "speed_plc": address}]}
    with pytest.raises(ConfigError, match=expected_message):
        GatewaySettings.from_values(values | tables)
