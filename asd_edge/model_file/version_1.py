"""The two entries that format version 1 stored differently, and their migration."""

from typing import Any

import numpy as np

from asd_edge.model_file.arrays import decode_array
from asd_edge.model_file.layout import SignalLevels
from asd_edge.model_file.model import Calibration, MachineStats
from asd_edge.model_file.schema import (
    ARRAY,
    CALIBRATION_RECORD,
    DIGESTS,
    PROFILE_DEVIATION,
    PROFILE_MEAN,
    SIGNAL_ROW,
)
from asd_edge.schema import (
    INTEGER,
    NUMBER,
    TABLE,
    Codec,
    Key,
    Schema,
    make_json_codec,
    make_list_codec,
)

_PROFILE = Codec(lambda text: decode_array(text).reshape(2, -1))
_SIGNAL = Codec(
    lambda text: SIGNAL_ROW.to_row_codec(SignalLevels).decode(decode_array(text).tolist())
)
_MODE_RECORD = Schema(
    mean=Key("mean", ARRAY), windows=Key("windows", INTEGER), evidence=Key("evidence", ARRAY)
)
_HISTORY_RECORD = Schema(
    modes=Key("modes", make_list_codec(_MODE_RECORD.to_object_codec(dict))),
    min_levels=Key("lowest", _SIGNAL),
    max_level_db=Key("loudest_db", NUMBER),
    digests=Key("digests", DIGESTS),
    profile_mean=Key("profile_mean", _PROFILE),
    profile_deviation=Key("profile_deviation", _PROFILE),
)


def _migrate_calibration(stored: dict[str, Any]) -> Calibration:
    """Add the keys of version 2. `calibration.methods.version_1` defines an empty `tunables`."""
    added_keys = {"can_enroll": Key("method").read(TABLE.decode(stored)) != "fixed", "tunables": {}}
    return Calibration(**CALIBRATION_RECORD.decode(stored | added_keys))


def _migrate_history(stored: dict[str, Any]) -> MachineStats:
    history = _HISTORY_RECORD.decode(stored, allow_unknown=True)
    modes = history["modes"]
    window_counts = [mode["windows"] for mode in modes]
    held_out_distances = {f"evidence.{index}": mode["evidence"] for index, mode in enumerate(modes)}
    return MachineStats(
        window_count=sum(window_counts),
        held_out_window_count=sum(map(len, held_out_distances.values())),
        mode_count=len(modes),
        min_levels=history["min_levels"],
        max_level_db=history["max_level_db"],
        operating_level_db=history["max_level_db"],  # The closest value that version 1 stored.
        digests=history["digests"],
        arrays={
            "means": np.stack([mode["mean"] for mode in modes]),
            "windows": np.array(window_counts, np.float32),
            **held_out_distances,
            **PROFILE_MEAN.write(history["profile_mean"]),
            **PROFILE_DEVIATION.write(history["profile_deviation"]),
        },
    )


CALIBRATION = Key("calibration", make_json_codec(Codec(_migrate_calibration)))
HISTORY = Key("history.", make_json_codec(Codec(_migrate_history)))
