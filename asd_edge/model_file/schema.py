"""The keys of a model's metadata in format version 2, without their prefix `asd_edge.`.

docs/model-format.md describes them. `calibration.methods.schema` has the keys that belong to one
method: those inside `calibration.tunables` and `history.<id>.arrays`.
"""

from typing import Any

import numpy as np

from asd_edge.audio.samples import Floats
from asd_edge.model_file.arrays import decode_array, encode_array
from asd_edge.model_file.layout import SignalLevels
from asd_edge.model_file.model import (
    Calibration,
    KnownFault,
    LogEntry,
    MachineOverrides,
    MachineStats,
    UndoStep,
)
from asd_edge.schema import (
    BOOLEAN,
    FINITE_FLOAT,
    INTEGER,
    LIST,
    NUMBER,
    TABLE,
    TEXT,
    Codec,
    Key,
    Schema,
    allow_null,
    make_json_codec,
    make_list_codec,
    make_table_codec,
)

ARRAY = Codec(decode_array, encode_array)
# `map(int)`, since a model holds up to two million digests.
DIGESTS = Codec(lambda stored: tuple(map(int, LIST.decode(stored))))
_INTEGER_TEXT, _FLOAT_TEXT = Codec(int, str), Codec(float, str)
_SINGLE_VALUE_ARRAY = Codec(
    lambda text: decode_array(text).item(),
    lambda value: encode_array(np.array([value], np.float32)),
)
_SHAPE = Key("shape", LIST)
_VALUES = Key("values", Codec(lambda text: decode_array(text, allow_empty=True), encode_array))


def _decode_shaped_array(stored: dict[str, Any]) -> Floats:
    array: Floats = _VALUES.read(stored).reshape(_SHAPE.read(stored))
    return array


_SHAPED_ARRAY = Codec(_decode_shaped_array, lambda a: _SHAPE.write(a.shape) | _VALUES.write(a))

# The records inside JSON entries.

CALIBRATION_RECORD = Schema(
    method=Key("method", TEXT),
    max_modes=Key("modes", INTEGER),
    false_flag_rate=Key("false_flag_rate", FINITE_FLOAT),
    auxiliary_distances=Key("borrowed_evidence", make_list_codec(make_list_codec(FINITE_FLOAT))),
    can_enroll=Key("can_enroll", BOOLEAN),
    tunables=Key("tunables", TABLE),
)
SIGNAL_ROW = Schema(
    level_db=Key("level_db", NUMBER),
    high_band_db=Key("treble_db", NUMBER),
    tilt_db=Key("tilt_db", NUMBER),
    min_short_term_db=Key("lull_db", NUMBER),
)
STATS_RECORD = Schema(
    window_count=Key("windows", INTEGER),
    held_out_window_count=Key("evidence_windows", INTEGER),
    mode_count=Key("modes", INTEGER),
    min_levels=Key("lowest", SIGNAL_ROW.to_row_codec(SignalLevels)),
    max_level_db=Key("loudest_db", NUMBER),
    operating_level_db=Key("working_level_db", NUMBER),
    digests=Key("digests", DIGESTS),
    arrays=Key("arrays", make_table_codec(_SHAPED_ARRAY)),
)
# The two arrays that every method stores.
PROFILE_MEAN, PROFILE_DEVIATION = Key("profile_mean"), Key("profile_deviation")
FAULT_RECORD = Schema(
    name=Key("name", TEXT),
    features=Key("features", ARRAY),
    level_db=Key("level_db", NUMBER),
    digests=Key("digests", DIGESTS),
)
OVERRIDES_RECORD = Schema(
    false_flag_rate=Key("false_flag_rate", allow_null(NUMBER)),
    threshold=Key("threshold", allow_null(NUMBER)),
    known_faults=Key("faults", make_list_codec(FAULT_RECORD.to_object_codec(KnownFault))),
    excluded_digests=Key("forgotten", DIGESTS),
    accepts_new_fits=Key("accepts_new_fits", BOOLEAN, implied_value=False),
)
LOG_ENTRY_RECORD = Schema(
    time=Key("time", TEXT),
    summary=Key("summary", TEXT),
    machine_id=Key("machine_id", allow_null(TEXT)),
)
UNDO_RECORD = Schema(
    summary=Key("summary", TEXT),
    packed=Key("packed", TEXT),
    packed_graph=Key("graph", TEXT, implied_value=None),
)

# The entries, in the order in which they are written. Each value is a string.

VERSION = Key("format_version", Codec(encode=str))
GRAPH_CHECKSUM = Key("graph_crc32")
SPEC = Schema(
    machine_type=Key("machine_type", TEXT),
    sample_rate=Key("sample_rate", _INTEGER_TEXT),
    min_sample_rate=Key("min_sample_rate", _INTEGER_TEXT),
    channel=Key("channel", _INTEGER_TEXT),
    window_samples=Key("window_samples", _INTEGER_TEXT),
    hop_samples=Key("hop_samples", _INTEGER_TEXT),
    gmac=Key("gmac", _FLOAT_TEXT),
    column=Key("column", TEXT, implied_value=None),
    full_scale=Key("full_scale", _FLOAT_TEXT, implied_value=1.0),
    has_axes=Key("has_axes", make_json_codec(BOOLEAN), implied_value=False),
    speed_column=Key("speed_column", _INTEGER_TEXT, implied_value=None),
)
BAND_HZ = Key("band_hz", ARRAY)
PROBE = Schema(
    loop=Key("probe_loop", ARRAY),
    spectrum=Key("probe_spectrum", ARRAY),
    features=Key("probe_features", ARRAY),
    feature_tolerance=Key("probe_feature_tolerance", _SINGLE_VALUE_ARRAY),
)
CALIBRATION = Key("calibration", make_json_codec(CALIBRATION_RECORD.to_object_codec(Calibration)))
PROVENANCE = Key("provenance", make_json_codec(TABLE))
ENROLLED = Key("enrolled", make_json_codec(make_list_codec(TEXT)))
# The names of these three are followed by a machine ID.
REFERENCE = Key("reference.", ARRAY)
HISTORY = Key("history.", make_json_codec(STATS_RECORD.to_object_codec(MachineStats)))
TAUGHT = Key("taught.", make_json_codec(OVERRIDES_RECORD.to_object_codec(MachineOverrides)))
LOG = Key(
    "log",
    make_json_codec(make_list_codec(LOG_ENTRY_RECORD.to_object_codec(LogEntry))),
    is_optional=True,
)
UNDO = Key(
    "undo",
    make_json_codec(make_list_codec(UNDO_RECORD.to_object_codec(UndoStep))),
    is_optional=True,
)
METADATA_CHECKSUM = Key("metadata_crc32")
