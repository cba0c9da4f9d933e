"""Reads signals from a Modbus TCP device."""

import struct
import time
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import urlsplit

from pymodbus.client import AsyncModbusTcpClient

from asd_edge.service.plc.modbus_map import order_words
from asd_edge.service.plc.polling import REQUEST_TIMEOUT_SECONDS
from asd_edge.service.settings.plc import PlcSettings, RegisterAddress, parse_register_address
from asd_edge.service.signals.base import SignalValue

_DEFAULT_PORT = 502
_MAX_READ_COUNT = 125
_EXCEPTION_NAMES = {1: "illegal function", 2: "illegal address", 4: "device failure"}
_Block = dict[str, RegisterAddress]
"""Addresses that one request reads, by their text, in order."""


class ModbusClient:
    """A `PlcClient` of `addresses`. It sends only read requests."""

    def __init__(self, settings: PlcSettings, addresses: Sequence[str]) -> None:
        self._settings, self._addresses, url = settings, addresses, urlsplit(settings.url)
        self._client = client = AsyncModbusTcpClient(
            url.hostname or "",
            port=url.port or _DEFAULT_PORT,
            timeout=REQUEST_TIMEOUT_SECONDS,
            retries=0,
            reconnect_delay=0,  # `poll_plc` reconnects.
        )
        self._read_functions = {
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
        }

    async def connect(self) -> None:
        self._blocks = _group_adjacent_addresses(self._addresses)
        if not await self._client.connect():
            raise ConnectionError(f"{self._settings.url} is unreachable")

    async def read_values(self) -> dict[str, SignalValue | str]:
        values: dict[str, SignalValue | str] = {}
        pending_blocks, blocks = self._blocks.copy(), []
        while pending_blocks:
            block_values = await self._read_block(block := pending_blocks.pop())
            if len(block) > 1 and all(isinstance(value, str) for value in block_values.values()):
                # Read each address alone from now on, so that an invalid one fails no other.
                pending_blocks += [{text: address} for text, address in block.items()]
            else:
                values |= block_values
                blocks.append(block)
        self._blocks = blocks
        return values

    async def disconnect(self) -> None:
        self._client.close()

    async def _read_block(self, block: _Block) -> dict[str, SignalValue | str]:
        area, start, *_ = next(iter(block.values()))
        count = max(address.stop for address in block.values()) - start
        read = self._read_functions[area]
        response = await read(start, count=count, device_id=self._settings.unit)
        if response.isError():
            code = cast(Any, response).exception_code  # Its class has another name in 3.16.
            name = _EXCEPTION_NAMES.get(code, "check unit")
            return dict.fromkeys(block, f"gets the Modbus exception {code} ({name})")
        words = list(
            map(int, response.bits if area in ("coil", "discrete") else response.registers)
        )
        return {
            text: self._decode_value(address, words[address.start - start : address.stop - start])
            for text, address in block.items()
        }

    def _decode_value(self, address: RegisterAddress, words: list[int]) -> SignalValue:
        content = struct.pack(f">{len(words)}H", *order_words(words, self._settings.word_order))
        (value,) = struct.unpack(f">{address.struct_code}", content)
        value = value if address.bit is None else value >> address.bit & 1
        return SignalValue(f"{value:.7g}", time.monotonic())  # The digits of a float32.


def _group_adjacent_addresses(texts: Sequence[str]) -> list[_Block]:
    """Return blocks without gaps, since a device may reject a register that it does not define."""
    blocks: list[_Block] = []
    area, start, stop = "", 0, 0
    addresses = {text: parse_register_address(text) for text in texts}
    for text, address in sorted(addresses.items(), key=lambda item: item[1][:2]):
        if address.area != area or address.start > stop or address.stop > start + _MAX_READ_COUNT:
            area, start, stop = address.area, address.start, 0
            blocks.append({})
        blocks[-1][text], stop = address, max(stop, address.stop)
    return blocks
