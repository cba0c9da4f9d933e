"""Test `download` against a mock of Zenodo's API on the loopback address."""

import hashlib
import io
import json
import random
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from urllib3.util import retry

from asd_edge.datasets.layouts import scan

DEVELOPMENT_ID, ADDITIONAL_ID, EVALUATION_ID, LABELS_ID = "3678171", "3727685", "3841772", "3951620"
FAN_ARCHIVE = "dev_data_fan.zip"
CLIP_BYTES = random.Random(0).randbytes(400_000)


def build_zip(*names):
    """Return the bytes of a zip archive in which each of `names` contains `CLIP_BYTES`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in names:
            archive.writestr(name, CLIP_BYTES)
    return content.getvalue()


class MockZenodoHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, _, _, record_id, *file_parts = self.path.split("/")
        if self.headers["User-Agent"].startswith("python-"):
            self.send_error(403)
        elif self.server.rate_limit_schedule and self.server.rate_limit_schedule.pop(0):
            self.send_response(429)
            self.send_header("Retry-After", "7")
            self.end_headers()
        elif record_id not in self.server.records:
            self.send_error(404)
        elif file_parts:
            self.send_file(file_parts[1], self.server.records[record_id][file_parts[1]])
        else:
            self.send_body(
                200,
                self.server.record_body_override
                or json.dumps(self.build_record(record_id)).encode(),
            )

    def build_record(self, record_id):
        files = [
            {
                "key": name,
                "size": len(content),
                "checksum": f"md5:{hashlib.md5(content).hexdigest()}",
            }
            for name, content in self.server.records[record_id].items()
        ]
        licence = {"id": "licence-of-the-record"}
        metadata = {
            "title": f"Set {record_id}",
            "creators": [{"name": "Doe, J."}],
            "license": licence,
        }
        return {"metadata": metadata, "files": files}

    def send_file(self, name, content):
        server = self.server
        requested_offset = int(
            self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-")
        )
        server.transfers.append((name, requested_offset))
        offset = requested_offset if server.supports_ranges else 0
        content = content[::-1] if server.corrupts_files else content
        max_bytes = server.truncation_sizes.pop(0) if server.truncation_sizes else None
        self.send_body(206 if offset else 200, content[offset:], max_bytes)

    def send_body(self, status, body, max_bytes=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), MockZenodoHandler) as server:
        server.records = {
            DEVELOPMENT_ID: {
                FAN_ARCHIVE: build_zip("fan/train/normal_id_00_00000000.wav"),
                "dev_data_ToyCar.zip": build_zip("ToyCar/train/normal_id_01_00000000.wav"),
            },
            ADDITIONAL_ID: {
                "eval_data_train_fan.zip": build_zip("fan/train/normal_id_01_00000000.wav")
            },
            EVALUATION_ID: {"eval_data_test_fan.zip": build_zip("fan/test/id_01_00000000.wav")},
            LABELS_ID: {"eval_data_list.csv": b"fan\nid_01_00000000.wav,anomaly_id_01_7.wav,1\n"},
        }
        server.transfers = []  # (file name, requested offset in bytes) of each file request.
        server.truncation_sizes = []  # Bytes sent before disconnecting, per file request.
        server.rate_limit_schedule = []  # Whether to return HTTP 429, per request.
        server.record_body_override = None
        server.supports_ranges, server.corrupts_files = True, False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(cli, server):
    server_url = f"http://127.0.0.1:{server.server_port}"
    return lambda *arguments: cli("download", "dcase2020", "--server", server_url, *arguments)


@pytest.fixture
def download_fan(download):
    return lambda: download("--set", "development", "--machine", "FAN")


def read_clips():
    """Return the (machine, label, content) of each downloaded clip."""
    return [(clip.machine, clip.label, clip.path.read_bytes()) for clip in scan(Path("dcase2020"))]


EXPECTED_FAN_CLIPS = [("fan/id_00", "normal", CLIP_BYTES)]


def test_all_subsets_are_downloaded_extracted_and_labelled(download):
    result = download()
    assert (result.exit_code, result.stdout.count("licence-of-the-record")) == (0, 4)
    assert "100%" in result.stderr
    assert [clip[:2] for clip in read_clips()] == [
        ("ToyCar/id_01", "normal"),
        ("fan/id_00", "normal"),
        ("fan/id_01", "anomalous"),
        ("fan/id_01", "normal"),
    ]
    assert not list(Path().rglob("*.zip"))


def test_list_prints_the_licence_without_downloading(download, server):
    assert "licence-of-the-record" in download("--list").stdout
    assert server.transfers == list(Path().iterdir()) == []


def test_second_run_downloads_only_missing_files(download, server):
    download()
    shutil.rmtree("dcase2020/dev_data/fan")
    server.transfers.clear()
    download()
    assert (server.transfers, len(read_clips())) == ([(FAN_ARCHIVE, 0)], 4)


def test_dropped_connections_resume_at_the_last_offset(download_fan, server):
    server.truncation_sizes = [1 << 17, 1 << 17]
    assert (download_fan().exit_code, read_clips()) == (0, EXPECTED_FAN_CLIPS)
    assert server.transfers == [(FAN_ARCHIVE, 0), (FAN_ARCHIVE, 1 << 17), (FAN_ARCHIVE, 1 << 18)]


def test_failed_download_is_resumed_by_the_next_run(download_fan, server):
    server.truncation_sizes, server.supports_ranges = [1 << 17, 1 << 17], False
    result = download_fan()
    assert (result.exit_code, "Run again to resume" in result.stderr) == (1, True)
    server.transfers, server.supports_ranges = [], True
    assert (download_fan().exit_code, read_clips()) == (0, EXPECTED_FAN_CLIPS)
    assert server.transfers == [(FAN_ARCHIVE, 1 << 17)]


def test_server_without_range_support_gives_a_complete_file(download_fan, server):
    server.truncation_sizes, server.supports_ranges = [1 << 17], False
    assert (download_fan().exit_code, read_clips()) == (0, EXPECTED_FAN_CLIPS)


@pytest.fixture
def retry_delays(monkeypatch):
    seconds = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


def test_http_429_is_retried_after_the_retry_after_delay(download_fan, server, retry_delays):
    server.rate_limit_schedule = [
        True,
        False,
        True,
        True,
    ]  # For the record, and twice for the file.
    assert (download_fan().exit_code, read_clips(), retry_delays) == (
        0,
        EXPECTED_FAN_CLIPS,
        [7, 7, 7],
    )


def test_persistent_http_429_fails_after_five_retries(download_fan, server, retry_delays):
    server.rate_limit_schedule = [True] * 100
    result = download_fan()
    assert (result.exit_code, "429" in result.stderr, len(retry_delays)) == (1, True, 5)


def test_corrupt_download_is_rejected_and_the_next_run_succeeds(download_fan, server):
    server.corrupts_files = True
    assert "failed its checksum" in download_fan().stderr
    assert not Path("dcase2020/dev_data").exists()
    server.corrupts_files = False
    assert (download_fan().exit_code, read_clips()) == (0, EXPECTED_FAN_CLIPS)


@pytest.mark.parametrize(
    "member", ["../outside.wav", "fan\\..\\..\\outside.wav", "{root}/outside.wav"]
)
def test_archive_member_outside_the_output_directory_is_rejected(
    download_fan, server, tmp_path, member
):
    server.records[DEVELOPMENT_ID][FAN_ARCHIVE] = build_zip(
        "fan/train/a.wav", member.format(root=tmp_path)
    )
    assert "outside the output directory" in download_fan().stderr
    assert not list(tmp_path.rglob("*.wav"))


def test_record_file_name_with_directories_is_rejected(download, server):
    server.records[LABELS_ID] = {"../../list.csv": b"x"}
    assert ("is not a single path component" in download().stderr, server.transfers) == (True, [])


def test_full_disk_is_reported_and_the_archive_is_reused(download_fan, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert "of free space" in download_fan().stderr
    assert (download_fan().exit_code, server.transfers) == (0, [(FAN_ARCHIVE, 0)])


def test_unknown_machine_type_error_lists_the_record_types(download):
    assert "known: ToyCar, fan" in download("--machine", "boiler").stderr


def test_html_response_and_missing_record_are_reported(download, server):
    server.record_body_override = b"<html>Sign in to this network</html>"
    assert "is not a Zenodo record" in download().stderr
    server.records.clear()
    assert "404" in download().stderr
