"""Gives each machine a block of Modbus registers that it keeps when the config changes."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

from asd_edge.errors import AsdEdgeError, ConfigError
from asd_edge.service.settings.plc import MAX_MODBUS_SLOT
from asd_edge.storage import write_atomically

_FILE_NAME = "modbus-slots.json"  # A JSON object of slots by machine name.
_SLOTS = range(1, MAX_MODBUS_SLOT + 1)
_log = logging.getLogger(__name__)


def assign_slots(
    requested_slots: Mapping[str, int | None], state_dir: str | None
) -> dict[str, int]:
    """Return the slot of each machine, and store the slots in `state_dir`.

    A machine gets its requested slot, or else its stored one, or else the lowest unused one. The
    slot of a machine that has left the config stays reserved until another machine requests it.
    """
    path = Path(state_dir, _FILE_NAME) if state_dir else None
    stored_slots = _read_slots(path) if path else {}
    names_by_slot: dict[int, str] = {}
    for name, requested_slot in requested_slots.items():
        slot = requested_slot or stored_slots.get(name)
        if slot and (other_name := names_by_slot.setdefault(slot, name)) != name:
            raise ConfigError(
                f"{other_name!r} and {name!r} both have the Modbus slot {slot}; give each its own "
                "modbus_slot"
            )
    slots = {name: slot for name, slot in stored_slots.items() if slot not in names_by_slot}
    slots |= {name: slot for slot, name in names_by_slot.items()}
    free_slots = iter(sorted(set(_SLOTS) - set(slots.values())))
    for name in requested_slots:
        if name not in slots:
            slots[name] = next(free_slots, 0)
        if slots[name] not in _SLOTS:
            raise ConfigError(f"give {name!r} a modbus_slot from 1 to {MAX_MODBUS_SLOT}")
    if path and slots != stored_slots:
        try:
            write_atomically(path, json.dumps(slots, indent=2).encode())
        except AsdEdgeError as error:  # A full disk must not stop the gateway.
            _log.warning("%s. Until it is written, a new machine may shift Modbus slots", error)
    return {name: slots[name] for name in requested_slots}


def _read_slots(path: Path) -> dict[str, int]:
    try:
        slots = json.loads(path.read_bytes())
        if isinstance(slots, dict) and all(type(slot) is int for slot in slots.values()):
            return slots
        reason = "it is not an object of integers"
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        reason = str(error)
    raise ConfigError(
        f"cannot use {path}: {reason}. Restore it, or delete it and set each machine's modbus_slot"
    )
