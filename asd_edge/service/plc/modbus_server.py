"""The read-only Modbus TCP server."""

import socket
from collections.abc import Mapping
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from asd_edge.errors import ConfigError
from asd_edge.service.plc.messages import MachineTags, StateUpdate
from asd_edge.service.plc.modbus_map import SLOT_SIZE, encode_gateway_slot, encode_machine_slot
from asd_edge.service.settings.plc import MAX_MODBUS_SLOT, ModbusSettings

_ANY_UNIT = 0
# Reading holding registers gives the input registers too, since some PLCs read no others.
_READ_FUNCTION_CODES = (3, 4)


class ModbusServer:
    """Serves each machine in its item of `slots`, by name."""

    def __init__(self, settings: ModbusSettings, slots: Mapping[str, int]) -> None:
        self._settings, self._names_by_slot = settings, {slot: name for name, slot in slots.items()}
        self._update = StateUpdate(0, {})

    async def start(self) -> None:
        host, port = self._settings.host, self._settings.port
        registers = SimData(0, SLOT_SIZE * (MAX_MODBUS_SLOT + 1), datatype=DataType.REGISTERS)
        device = SimDevice(_ANY_UNIT, [registers], action=self._handle_request)
        try:  # pymodbus reports no cause if it cannot listen.
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            raise ConfigError(f"cannot serve Modbus on {host}:{port}: {error.strerror}") from error
        self._server = ModbusTcpServer(device, address=(host, port))
        await self._server.serve_forever(background=True)

    async def publish_state(self, update: StateUpdate) -> None:
        self._update = update

    async def _handle_request(
        self, function_code: int, _: int, address: int, count: int, registers: list[int], __: Any
    ) -> ExcCodes | None:
        """Fill the slots of `registers` that a read covers, and reject any other request."""
        if function_code not in _READ_FUNCTION_CODES:
            return ExcCodes.ILLEGAL_FUNCTION
        for slot in range(address // SLOT_SIZE, (address + count - 1) // SLOT_SIZE + 1):
            registers[slot * SLOT_SIZE : (slot + 1) * SLOT_SIZE] = self._encode_slot(slot)
        return None

    def _encode_slot(self, slot: int) -> list[int]:
        if slot == 0:
            return encode_gateway_slot(self._update.heartbeat)
        tags = self._update.machines.get(self._names_by_slot.get(slot, ""), MachineTags())
        return encode_machine_slot(tags, self._settings.word_order)
