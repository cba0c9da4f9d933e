"""An event loop on a thread, and a Modbus device on loopback that stands for a PLC."""

import asyncio
import struct
import threading
from contextlib import contextmanager

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from asd_edge.service.plc import polling
from asd_edge.service.plc.worker import create_client
from asd_edge.service.settings.plc import PlcSettings
from gateway_helpers import find_free_port

_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LOOP.run_forever, daemon=True).start()


def run_async(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _LOOP).result(60)


@contextmanager
def poll_in_background(settings, addresses):
    """Yield the growing list of `PollResult`s of the PLC with the keys `settings`."""
    plc, results = PlcSettings.from_values({"name": "plc", "poll_seconds": 0.1} | settings), []

    async def run_poller():
        await polling.poll_plc(plc, create_client(plc, addresses), results.append)

    future = asyncio.run_coroutine_threadsafe(run_poller(), _LOOP)
    try:
        yield results
    finally:
        future.cancel()


def extract_texts(result):
    """Return the value's text, or else the error message, of each address in `result`."""
    return {address: getattr(value, "text", value) for address, value in result.values.items()}


def decode_floats(registers):
    content = struct.pack(f">{len(registers)}H", *registers)
    return struct.unpack(f">{len(registers) // 2}f", content)


class ModbusDevice:
    """Unit 1, whose `registers` are also its coils, sixteen in each."""

    def __init__(self, registers):
        self.registers, self.port, self.request_count = registers, find_free_port(), 0
        self.url = f"modbus://127.0.0.1:{self.port}"

    async def start(self):
        data = SimData(0, len(self.registers), datatype=DataType.REGISTERS)
        device = SimDevice(1, [data], use_bit_addressing=True, action=self._copy_registers)
        self._server = ModbusTcpServer(device, address=("127.0.0.1", self.port))
        await self._server.serve_forever(background=True)

    async def stop(self):
        await self._server.shutdown()

    async def _copy_registers(self, function_code, start, address, count, registers, values):
        self.request_count += 1
        registers[: len(self.registers)] = self.registers
