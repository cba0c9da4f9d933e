"""The Modbus server, its register map and the Modbus client, against pymodbus on loopback."""

import json
import math
import re
import time
from pathlib import Path

import pytest
from plc_rig import ModbusDevice, decode_floats, extract_texts, poll_in_background, run_async
from pymodbus.client import ModbusTcpClient

from asd_edge.errors import ConfigError
from asd_edge.gateway.stream import PauseStatus
from asd_edge.service.plc.messages import NO_DATA, MachineTags, StateUpdate
from asd_edge.service.plc.modbus_map import STATUS_CODES, encode_machine_slot
from asd_edge.service.plc.modbus_server import ModbusServer
from asd_edge.service.plc.modbus_slots import assign_slots
from asd_edge.service.settings.plc import ModbusSettings
from asd_edge.status import Status
from gateway_helpers import find_free_port, wait_until


def test_each_status_has_its_own_documented_code():
    assert set(STATUS_CODES) == {NO_DATA, *Status, *PauseStatus}
    page = (Path(__file__).parents[3] / "docs/plc.md").read_text()
    documented = {name: int(code) for code, name in re.findall(r"\b(\d+) `([a-z_]+)`", page)}
    assert documented == STATUS_CODES
    assert len(set(documented.values())) == len(documented)


def test_a_client_reads_the_documented_registers_and_writes_none():
    server = ModbusServer(ModbusSettings(port=(port := find_free_port())), {"a": 1, "b": 3})
    run_async(server.start())
    machines = {
        "a": MachineTags("normal", -0.5, 3, 1450, time.time() - 7.5),
        "b": MachineTags("silent", None, 3, conditions=frozenset({"alarm", "sensor_trouble"})),
    }
    run_async(server.publish_state(StateUpdate(65_536 + 9, machines)))
    with ModbusTcpClient("127.0.0.1", port=port) as client:
        refusals = client.write_register(22, 1), client.write_registers(22, [1])
        assert all(response.isError() for response in (*refusals, client.write_coil(22, True)))
        registers = client.read_input_registers(0, count=80, device_id=255).registers
        assert client.read_holding_registers(19, count=5).registers == registers[19:24]
    assert registers[:2] == [9, 1]
    assert registers[20:24] + registers[30:31] == [1, 1, 0, 0, 0]
    assert decode_floats(registers[24:30]) == (-0.5, 3, 1450)
    assert 7 <= registers[31] < 60
    assert registers[40:44] == [0, 0, 0, 0]  # An unused slot.
    assert registers[60:64] + registers[70:72] == [31, 0, 1, 0, 0b101, 65_535]
    assert all(math.isnan(decode_floats(registers[i : i + 2])[0]) for i in (44, 64, 68))
    assert encode_machine_slot(machines["a"], "low_first")[4:6] == registers[25:23:-1]
    with pytest.raises(ConfigError, match=r"cannot serve Modbus .* already in use"):
        run_async(ModbusServer(ModbusSettings(port=port), {}).start())


def test_slots_stay_when_machines_are_added_removed_or_reordered(tmp_path):
    def assign(*names, **requested_slots):
        return assign_slots(dict.fromkeys(names) | requested_slots, str(tmp_path))

    assert assign("b", "c") == {"b": 1, "c": 2}
    assert assign("a", "c") == {"a": 3, "c": 2}
    assert assign("c", "b", "d", e=4) == {"c": 2, "b": 1, "d": 5, "e": 4}
    with pytest.raises(ConfigError, match="'b' and 'new' both have the Modbus slot 1"):
        assign("b", new=1)
    assert assign(new=1) == {"new": 1}
    assert assign("b", "new") == {"b": 6, "new": 1}
    (path := tmp_path / "modbus-slots.json").write_text(json.dumps({"b": "1"}))
    with pytest.raises(ConfigError, match=f"cannot use {path}"):
        assign("b")


def test_the_client_decodes_each_type_and_survives_a_restart_of_the_plc():
    device = ModbusDevice([0b100, 0xFC7C, 0x44B5, 0x5000, 0x0001, 0x0002])
    expected = {
        "coil/2": "1",
        "discrete/3": "0",
        "holding/0.2": "1",
        "holding/0.1": "0",
        "holding/1": "64636",
        "holding/1/int16": "-900",
        "holding/2/float32": "1450.5",
        "input/4/uint32": "65538",
        "input/6": "gets the Modbus exception 2 (illegal address)",
    }
    with poll_in_background({"url": device.url}, list(expected)) as results:
        wait_until(lambda: results and "unreachable" in results[-1].connection_error)
        for _ in range(2):
            run_async(device.start())
            assert extract_texts(wait_until(lambda: results[-1].values and results[-1])) == expected
            run_async(device.stop())
            wait_until(lambda: results[-1].connection_error)


def test_adjacent_registers_take_one_request_and_may_have_the_low_word_first():
    run_async((device := ModbusDevice([0x5000, 0x44B5] * 62)).start())
    addresses = [f"holding/{2 * index}/float32" for index in range(62)]
    with poll_in_background({"url": device.url, "word_order": "low_first"}, addresses) as results:
        assert set(extract_texts(wait_until(results.copy)[0]).values()) == {"1450.5"}
    assert device.request_count <= len(results) + 1
