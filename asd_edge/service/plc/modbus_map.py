"""The input registers of the Modbus server. PLC programs depend on every address and code here."""

import math
import struct
import time

from asd_edge.service.plc.messages import CONDITIONS, NO_DATA, MachineTags
from asd_edge.service.settings.plc import WordOrder

SLOT_SIZE = 20
"""The registers in each slot. Slot 0 is the gateway's."""
STATUS_CODES = {
    NO_DATA: 0,
    "normal": 1,
    "anomalous": 2,
    "off": 10,
    "starting": 11,
    "learning": 12,
    "unheard": 13,
    "speed_unknown": 20,
    "speed_out_of_range": 21,
    "speed_changing": 22,
    "stalled": 30,
    "silent": 31,
    "constant": 32,
    "stuck": 33,
    "clipped": 34,
    "narrowband": 35,
    "dropout": 36,
    "lossy": 37,
    "bad_format": 38,
    "error": 39,
}
_MAP_VERSION = 1
_MAX_REGISTER = 0xFFFF


def encode_gateway_slot(heartbeat: int) -> list[int]:
    return _pad_slot([heartbeat & _MAX_REGISTER, _MAP_VERSION])


def encode_machine_slot(tags: MachineTags, word_order: WordOrder) -> list[int]:
    flags = [condition in tags.conditions for condition in CONDITIONS]
    registers = [STATUS_CODES[tags.status], *map(int, (tags.is_healthy, *flags[:2]))]
    for value in (tags.score, tags.threshold, tags.speed):
        words = struct.unpack(">2H", struct.pack(">f", math.nan if value is None else value))
        registers += order_words(list(words), word_order)
    registers.append(sum(flag << bit for bit, flag in enumerate(flags)))
    age_seconds = math.inf if tags.time is None else abs(time.time() - tags.time)
    return _pad_slot([*registers, int(min(age_seconds, _MAX_REGISTER))])


def order_words(words: list[int], word_order: WordOrder) -> list[int]:
    """Convert the registers of one value from high word first to `word_order`, or back."""
    return words if word_order == "high_first" else words[::-1]


def _pad_slot(registers: list[int]) -> list[int]:
    return registers + [0] * (SLOT_SIZE - len(registers))
