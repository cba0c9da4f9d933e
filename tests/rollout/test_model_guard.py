import shutil
from dataclasses import replace

import pytest
import soundfile

from asd_edge import AsdEdgeError
from asd_edge.calibration import teaching
from asd_edge.calibration.overwrite import write_new_model
from asd_edge.model_file.backup import get_backup_path
from asd_edge.model_file.encoding import encode_model, read_model
from asd_edge.model_file.versions import compute_model_version
from asd_edge.service import model_guard
from asd_edge.service.model_guard import ModelGuard
from asd_edge.service.models import LiveModel
from gateway_helpers import list_window_records, wait_until, write_config
from helpers import SAMPLE_RATE, parse_json_lines, synthesize_clip
from rollout_helpers import assert_local_changes_kept, read_version

STDIN_MACHINE = {"id": "id_00", "source": "-", "rate": SAMPLE_RATE}


def load_live_model(path):
    return LiveModel(str(path), "cpu", 1, guard=ModelGuard(str(path), None, ["id_00", "id_02"]))


def wait_for_reload(model):
    wait_until(lambda: model.refresh([]))


def assert_no_reload_starts(model):
    assert not model.refresh([])
    assert model._load_future is None


def watch_fast_pump(cli, config_path):
    """Run a gateway on one window at the enrolled speed, and return its records."""
    pcm = (synthesize_clip(200, speed=1.4) * 32767).astype("<i2").tobytes()
    return parse_json_lines(cli("watch", "--config", config_path, input=pcm).stdout)


def test_a_running_gateway_merges_an_overwritten_file_and_follows_undo(taught_model, central_model):
    model, taught_version = load_live_model(taught_model), read_version(taught_model)
    for expected_summary in ("Keep what was enrolled for id_00", "already includes"):
        shutil.copy(central_model, taught_model)
        get_backup_path(taught_model).unlink()
        wait_for_reload(model)
        assert expected_summary in model.merge_summary
        assert model.version == read_version(taught_model)
        assert_no_reload_starts(model)
    assert_local_changes_kept(model.scorer.model, central_model)
    teaching.propose_undo(taught_model).apply()
    wait_for_reload(model)
    assert (model.version, model.merge_summary) == (taught_version, None)


def test_a_model_without_changes_is_replaced_as_it_is(model_copy, central_model):
    model = load_live_model(model_copy)
    shutil.copy(central_model, model_copy)
    wait_for_reload(model)
    assert (model.version, model.merge_summary) == (read_version(central_model), None)
    assert list(model_copy.parent.iterdir()) == [model_copy]


@pytest.mark.parametrize("reason", ["enrolled for id_00", "type is fan", "the machine id_02"])
def test_a_file_that_would_lose_something_is_set_aside(
    cli, taught_model, central_model, format_v1_directory, reason
):
    model, content = load_live_model(taught_model), taught_model.read_bytes()
    new = read_model(central_model)
    if "fan" in reason:
        new = replace(new, spec=replace(new.spec, machine_type="fan"))
    elif "id_02" in reason:
        del new.machines["id_02"]
    else:
        new = read_model(format_v1_directory / "model.onnx")
    taught_model.write_bytes(encode_model(new))
    with pytest.raises(AsdEdgeError, match=reason) as error:
        wait_for_reload(model)
    assert taught_model.read_bytes() == content
    assert_no_reload_starts(model)

    assert cli(*str(error.value).split("`")[1].split()[1:]).exit_code == 0
    wait_for_reload(model)
    assert model.scorer.model.graph == new.graph


def overwrite_with_fan(path):
    model = read_model(path)
    path.write_bytes(encode_model(replace(model, spec=replace(model.spec, machine_type="fan"))))


def test_another_type_over_an_unchanged_model_stays_rejected_after_a_restart(model_copy):
    model = load_live_model(model_copy)
    overwrite_with_fan(model_copy)
    with pytest.raises(AsdEdgeError, match="type is fan"):
        wait_for_reload(model)
    assert load_live_model(model_copy).scorer.model.spec.machine_type == "pump"


def test_another_type_copied_while_stopped_is_rejected_until_forced(cli, model_copy, tmp_path):
    config_path = write_config(tmp_path / "gateway.toml", model_copy, [STDIN_MACHINE])
    watch_fast_pump(cli, config_path)
    overwrite_with_fan(model_copy)
    event = watch_fast_pump(cli, config_path)[0]
    assert event["event"] == "model_rejected"
    assert read_model(model_copy).spec.machine_type == "pump"

    assert cli(*event["message"].split("`")[1].split()[1:]).exit_code == 0
    assert "model_rejected" not in str(watch_fast_pump(cli, config_path))
    assert read_model(model_copy).spec.machine_type == "fan"


def test_a_directory_replaced_while_stopped_is_merged_at_the_start(
    cli, taught_model, central_model, tmp_path
):
    config_path = write_config(tmp_path / "gateway.toml", taught_model, [STDIN_MACHINE])
    watch_fast_pump(cli, config_path)
    shutil.rmtree(taught_model.parent)
    taught_model.parent.mkdir()
    shutil.copy(central_model, taught_model)
    event, window = watch_fast_pump(cli, config_path)
    assert (event["event"], window["status"]) == ("model_loaded", "normal")
    assert event["model_version"] == read_version(taught_model)
    assert_local_changes_kept(read_model(taught_model), central_model)


def test_deleting_the_file_and_fitting_again_starts_afresh(taught_model, central_model):
    (guard := ModelGuard(str(taught_model))).resolve_model()
    taught_model.unlink()
    write_new_model(taught_model, read_model(central_model), force=False)
    assert compute_model_version(guard.resolve_model().model) == read_version(central_model)


def test_a_read_only_file_is_merged_in_memory(taught_model, central_model, tmp_path, monkeypatch):
    def refuse_lock(path):
        raise AsdEdgeError(f"cannot write {path}")

    def resolve_at_start():
        return ModelGuard(str(taught_model), str(tmp_path / "state")).resolve_model()

    monkeypatch.setattr(model_guard, "acquire_write_lock", refuse_lock)
    resolve_at_start()
    shutil.copy(central_model, taught_model)
    first, second = resolve_at_start(), resolve_at_start()
    assert "in memory only" in first.message
    assert compute_model_version(first.model) == compute_model_version(second.model)
    assert_local_changes_kept(second.model, central_model)
    assert taught_model.read_bytes() == central_model.read_bytes()


def test_past_recordings_use_the_merged_model_and_write_nothing(cli, taught_model, central_model):
    ModelGuard(str(taught_model)).resolve_model()
    shutil.copy(central_model, taught_model)
    soundfile.write("fast.wav", synthesize_clip(200, speed=1.4), SAMPLE_RATE)
    result = cli("watch", taught_model, "fast.wav", "--id", "id_00", "--engine", "cpu")
    assert list_window_records(parse_json_lines(result.stdout))[0]["status"] == "normal"
    assert taught_model.read_bytes() == central_model.read_bytes()


def test_the_error_of_a_half_copied_file_names_the_backup(taught_model, central_model):
    ModelGuard(str(taught_model)).resolve_model()
    taught_model.write_bytes(central_model.read_bytes()[:50_000])
    message = f"cut short.*{get_backup_path(taught_model).name}"
    with pytest.raises(AsdEdgeError, match=message):
        ModelGuard(str(taught_model)).resolve_model()
    with pytest.raises(AsdEdgeError, match=message):
        teaching.propose_update(taught_model, central_model)
