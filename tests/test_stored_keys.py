"""Deleting any key of a file that a release stored must give an error that names the key."""

import base64
import copy
import dataclasses
import json
import re
import sqlite3
import zlib
from contextlib import closing

import pytest
import safetensors
import safetensors.torch

from asd_edge import AsdEdgeError
from asd_edge.calibration.methods import METHODS, get_method_class, load_method, read_fit_config
from asd_edge.calibration.teaching import propose_enrolment, propose_undo
from asd_edge.commissioning.data_validation import check
from asd_edge.detectors.compact.fitting import schema as compact_schema
from asd_edge.detectors.compact.fitting.parameters import MachineParameters, ModeParameters
from asd_edge.gateway.alarms import ALARM_STATE_RECORD, AlarmState
from asd_edge.model_file import encoding, model, onnx_container
from asd_edge.model_file import schema as model_schema
from asd_edge.model_file.encoding import decode_model, encode_model, read_model
from asd_edge.service.history import History
from asd_edge.service.learning.sample import Sample
from asd_edge.service.reports import EVENT_RECORD, Event
from asd_edge.training import schema as checkpoint_schema
from asd_edge.training.checkpoint import RunState, load_checkpoint
from asd_edge.training.corpus import Piece
from asd_edge.training.recipes import RECIPES, find_recipe
from asd_edge.training.recipes.xvector import XVectorSettings
from helpers import SAMPLE_RATE, synthesize_clip
from stored_v2 import DIRECTORY, copy_fixture, read_expected, write_recordings

PREFIX = "asd_edge."


def list_key_paths(value, parent=()):
    """Yield the path of each key in the JSON `value`. Of a list, only the last item is entered."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield (*parent, key)
            yield from list_key_paths(child, (*parent, key))
    elif isinstance(value, list) and value:
        yield from list_key_paths(value[-1], (*parent, -1))


def delete_key(value, path):
    """Return a copy of the JSON `value` without the item at `path`."""
    value = parent = copy.deepcopy(value)
    for key in path[:-1]:
        parent = parent[key]
    del parent[path[-1]]
    return value


def expect_missing_key(name):
    return pytest.raises(AsdEdgeError, match=rf"['.]{re.escape(name)}' is missing")


def split_model(path):
    """Return the graph, and the metadata entries without their prefix and their checksum."""
    graph, metadata = onnx_container.split_metadata(path.read_bytes())
    entries = {key.removeprefix(PREFIX): value for key, value in metadata.items()}
    return graph, delete_key(entries, ["metadata_crc32"])


def join_model(graph, entries):
    entries = entries | {"metadata_crc32": encoding._compute_entries_checksum(entries)}
    return onnx_container.join_metadata(graph, {PREFIX + k: v for k, v in entries.items()})


@pytest.mark.parametrize("name", ["format_v2/compact.onnx", "format_v1/model.onnx"])
def test_each_required_entry_of_a_model_is_named_when_missing(name):
    graph, entries = split_model(DIRECTORY.parent / name)
    for key in entries:
        if not key.startswith(("taught.", "log", "undo")):
            with expect_missing_key(key):
                decode_model(join_model(graph, delete_key(entries, [key])))
    metadata = {PREFIX + key: value for key, value in entries.items()}
    with expect_missing_key("metadata_crc32"):
        decode_model(onnx_container.join_metadata(graph, metadata))


@pytest.mark.parametrize("key", ["taught.id_00", "log", "undo"])
def test_the_checksum_detects_the_loss_of_an_optional_entry(key):
    graph, metadata = onnx_container.split_metadata((DIRECTORY / "mean.onnx").read_bytes())
    with pytest.raises(AsdEdgeError, match="checksum differs"):
        decode_model(onnx_container.join_metadata(graph, delete_key(metadata, [PREFIX + key])))


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        *(
            (name, entry)
            for name in ("learnt", "format_v2/mean.onnx", "format_v1/model.onnx")
            for entry in ("calibration", "history.id_00")
        ),
        ("format_v2/upgraded.onnx", "calibration"),
        *(("format_v2/mean.onnx", entry) for entry in ("taught.id_00", "log", "undo")),
    ],
)
def test_each_key_inside_an_entry_is_named_when_missing(tmp_path, model_path, name, entry):
    """Enrolment reads the method's keys too, which scoring does not need."""
    graph, entries = split_model(model_path if name == "learnt" else DIRECTORY.parent / name)
    record, path = json.loads(entries[entry]), tmp_path / "model.onnx"
    audio = synthesize_clip(300, 2)
    for key_path in list_key_paths(record):
        changed = json.dumps(delete_key(record, key_path))
        path.write_bytes(join_model(graph, entries | {entry: changed}))
        with expect_missing_key(key_path[-1]):
            propose_enrolment(path, "id_00", audio, sample_rate=SAMPLE_RATE)


@pytest.mark.parametrize(
    ("tunables", "message"),
    [
        ({"fold": 5}, "'fold' is unknown"),
        ({"margin_db": float("nan")}, "'margin_db' is invalid: expected a finite number"),
        ({"margin_db": []}, "'margin_db' is invalid: expected a number"),
    ],
)
def test_an_unknown_or_invalid_key_is_named(model_path, tunables, message):
    calibration = read_model(model_path).calibration
    with pytest.raises(AsdEdgeError, match=message):
        read_fit_config(dataclasses.replace(calibration, tunables=calibration.tunables | tunables))


def test_a_key_missing_from_an_undo_step_is_named(tmp_path):
    stored = read_model(DIRECTORY / "mean.onnx")
    entries = json.loads(zlib.decompress(base64.b64decode(stored.undo[-1].packed)))
    packed = zlib.compress(json.dumps(delete_key(entries, ["reference.id_01"])).encode())
    step = dataclasses.replace(stored.undo[-1], packed=base64.b64encode(packed).decode())
    (tmp_path / "model.onnx").write_bytes(encode_model(dataclasses.replace(stored, undo=(step,))))
    with expect_missing_key("reference.id_01"):
        propose_undo(tmp_path / "model.onnx")


@pytest.mark.parametrize("method", ["fixed", "mean", "fingerprint"])
def test_a_version_1_model_gets_the_tunables_of_its_release(format_v1_directory, method):
    old = read_model(format_v1_directory / "model.onnx")
    old = dataclasses.replace(old, calibration=dataclasses.replace(old.calibration, method=method))
    expected = read_expected("version_1_tunables")[method]
    assert load_method(old).calibration.tunables == expected


@pytest.mark.parametrize("recipe", ["compact", "xvector", "residual-ae"])
def test_each_key_of_a_checkpoint_is_named_when_missing(tmp_path, recipe):
    source, path = DIRECTORY / f"{recipe}.safetensors", tmp_path / "checkpoint"
    tensors = safetensors.torch.load_file(source)
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["asd_edge"])

    def load_without_key(key_path):
        metadata = {"asd_edge": json.dumps(delete_key(header, key_path))}
        safetensors.torch.save_file(tensors, path, metadata)
        load_checkpoint(path, "pump")

    ignored_paths = {("settings", key) for key in find_recipe(recipe).ignored_settings}
    for key_path in list_key_paths(header):
        # The recipe adds the keys of `memory` as it trains.
        if key_path[:-1] != ("state", "memory") and key_path not in ignored_paths:
            with expect_missing_key(key_path[-1]):
                load_without_key(key_path)
    with pytest.raises(AsdEdgeError, match=r"'corpus\.pieces' is invalid: a row has 5 values"):
        load_without_key(("corpus", "pieces", 0, -1))


def test_settings_that_another_package_adds_are_stored_by_their_field_names():
    @dataclasses.dataclass(frozen=True)
    class ExtendedSettings(XVectorSettings):
        depth: int = 1

    key = checkpoint_schema.make_settings_key(ExtendedSettings, 2)
    settings = ExtendedSettings(depth=3)
    stored = json.loads(json.dumps(key.write(settings)))
    assert key.read(stored) == settings
    with expect_missing_key("depth"):
        key.read(delete_key(stored, ["settings", "depth"]))


def test_each_key_of_the_history_is_named_when_missing(tmp_path):
    state_dir = copy_fixture("state", tmp_path)
    history = History(state_dir)
    with closing(sqlite3.connect(state_dir / "history.sqlite", isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        state = json.loads(database.execute("SELECT state FROM machines").fetchone()[0])
        for key_path in list_key_paths(state):
            database.execute(
                "UPDATE machines SET state = ?", [json.dumps(delete_key(state, key_path))]
            )
            with expect_missing_key(key_path[-1]):
                history.machines()

        for table, read_rows in {"events": history.events, "alarms": history.alarms}.items():
            event = json.loads(database.execute(f"SELECT line FROM {table}").fetchone()[0])
            for key in ("time", "event", "id", "message"):  # An event omits any other that is null.
                database.execute(
                    f"UPDATE {table} SET line = ?", [json.dumps(delete_key(event, [key]))]
                )
                with expect_missing_key(key):
                    read_rows()


@pytest.mark.parametrize("key", ["seconds", "offered"])
def test_a_key_missing_from_a_learning_period_is_logged(tmp_path, caplog, key):
    state_dir = copy_fixture("state", tmp_path)
    assert Sample(state_dir, "north").seconds == 22
    path = state_dir / "learning/north/progress.json"
    path.write_text(json.dumps(delete_key(json.loads(path.read_text()), [key])))
    sample = Sample(state_dir, "north")
    assert f"'{key}' is missing" in caplog.text
    assert (sample.seconds, len(sample.paths)) == (0, 22)


def test_the_report_of_check_has_the_released_keys(tmp_path):
    report = check(write_recordings(tmp_path), "pump")[0].to_dict()
    key_paths = [path for path in list_key_paths(report) if path[-1] != "speed_range"]
    assert key_paths == list(list_key_paths(read_expected("check")))


@pytest.mark.parametrize(
    ("record_class", "schema", "stored_elsewhere"),
    [
        (model.ModelSpec, model_schema.SPEC, []),
        (model.Probe, model_schema.PROBE, []),
        (model.Calibration, model_schema.CALIBRATION_RECORD, []),
        (model.MachineStats, model_schema.STATS_RECORD, []),
        (model.KnownFault, model_schema.FAULT_RECORD, []),
        (model.MachineOverrides, model_schema.OVERRIDES_RECORD, []),
        (model.LogEntry, model_schema.LOG_ENTRY_RECORD, []),
        (model.UndoStep, model_schema.UNDO_RECORD, []),
        (MachineParameters, compact_schema.MACHINE_PARAMETERS_SCHEMA, ["modes"]),
        (ModeParameters, compact_schema.MODE_PARAMETERS_SCHEMA, []),
        *(
            (method.config_class, method.config_schema, [])
            for method in map(get_method_class, METHODS)
            if method.name != "views"  # It passes its keys through.
        ),
        *(
            (recipe.settings_class, recipe.settings_class.stored_schema, [])
            for recipe in map(find_recipe, RECIPES)
        ),
        (Piece, checkpoint_schema.PIECE_ROW, []),
        (RunState, checkpoint_schema.STATE_RECORD, ["optimizer"]),
        (AlarmState, ALARM_STATE_RECORD, []),
        (Event, EVENT_RECORD, []),
    ],
)
def test_each_field_has_a_stored_key(record_class, schema, stored_elsewhere):
    """A new field with a default and no key would be reset on each load, without an error."""
    fields = {field.name for field in dataclasses.fields(record_class)}
    assert fields == {*schema.keys, *stored_elsewhere}
