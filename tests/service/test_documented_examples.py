import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asd_edge import AsdEdgeError, Scorer, Stream
from asd_edge.gateway.alarms import AlarmRule
from asd_edge.gateway.explanation import explain
from asd_edge.gateway.stream import PauseStatus
from gateway_helpers import SHORT_RULE, list_event_names, synthesize_pcm
from helpers import SAMPLE_RATE, parse_json_lines

ROOT = Path(__file__).parents[2]
PRELUDE = 'asd-edge() { "$PYTHON" -m asd_edge "$@"; }\n'


def read_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_commissioning_guide_leads_from_recordings_to_an_explained_alarm(fleet, tmp_path):
    for name, pattern in (("id_00", "nn" + "F" * 68), ("id_01", "nnBn")):
        shutil.copytree(fleet / "pump" / name / "normal", tmp_path / "recordings/pump" / name)
        (past_directory := tmp_path / "past" / name).mkdir(parents=True)
        soundfile.write(
            past_directory / "20240501_120000.wav",
            synthesize_pcm(pattern, f"pump/{name}"),
            SAMPLE_RATE,
        )

    script = PRELUDE + "".join(read_code_blocks("commissioning.md", "sh"))
    environment = os.environ | {"PYTHON": sys.executable}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"id_00: .*\n  alarms: 1,", result.stdout)
    assert list_event_names(parse_json_lines((tmp_path / "lines.jsonl").read_text())) == [
        "warning_raised",
        "alarm_raised",
    ]
    assert len(list(tmp_path.glob("anomaly-*-explained.png"))) == 1
    assert "pump/id_01: 48 s of usable sound in 24 recordings" in result.stdout
    assert Scorer(tmp_path / "pump.onnx", "cpu").machine_ids == ["id_00", "id_01"]


def test_the_streaming_example_prints_an_alarm(model_copy, monkeypatch, capsys):
    monkeypatch.chdir(model_copy.parent)
    pcm = io.BytesIO(np.tile(synthesize_pcm("FF"), 33).repeat(3).tobytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pcm))
    exec(read_code_blocks("python.md", "python")[0], {})
    assert re.search(r"(?m)^anomalous [\d.]+ alarm_raised$", capsys.readouterr().out)


def run_stream_example(keyword, stream, pattern, monkeypatch):
    """Run the code block of python.md that has `keyword`, with `pattern` at 48 kHz on stdin."""
    pcm = io.BytesIO(synthesize_pcm(pattern).repeat(3).tobytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pcm))
    (code,) = [block for block in read_code_blocks("python.md", "python") if keyword in block]
    exec(code, {"sys": sys, "stream": stream})


def create_stream(scorer):
    return Stream(scorer, "id_00", sample_rate=48_000, alarm=AlarmRule(**SHORT_RULE))


def test_the_explanation_example_names_the_fault(scorer, monkeypatch, capsys):
    run_stream_example("explain(", stream := create_stream(scorer), "FFFFF", monkeypatch)
    assert "tone at 3,000 Hz" in capsys.readouterr().out
    with pytest.raises(AsdEdgeError, match="the reading has no audio"):
        explain(scorer, stream.record_missing_window(PauseStatus.STALLED))


def test_the_state_example_keeps_an_alarm(scorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = create_stream(scorer), create_stream(scorer)
    run_stream_example("from_dict", first, "FFFFF", monkeypatch)
    run_stream_example("from_dict", second, "n", monkeypatch)
    assert first.state.alarm
    assert second.state == first.state


def test_the_asyncio_example_scores_two_machines(model_copy, monkeypatch, capsys):
    monkeypatch.chdir(model_copy.parent)
    Path("audio.raw").write_bytes(synthesize_pcm("Fn").repeat(3).tobytes())
    Path("arecord").write_text("#!/bin/sh\nexec cat audio.raw\n")
    Path("arecord").chmod(0o755)
    monkeypatch.setenv("PATH", str(model_copy.parent), prepend=os.pathsep)
    run_stream_example("asyncio", None, "n", monkeypatch)
    assert sorted(capsys.readouterr().out.splitlines()) == ["id_00 anomalous", "id_01 anomalous"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_analyze_accepts_the_unit(tmp_path):
    unit = (ROOT / "export/asd-edge.service").read_text()
    path = tmp_path / "asd-edge.service"
    path.write_text(re.sub(r"(?m)^(Exec\w+=)\S+", rf"\1{sys.executable}", unit))
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert result.returncode == 0
    assert path.name not in result.stderr
