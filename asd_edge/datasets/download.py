"""Download DCASE 2020 Task 2 from its Zenodo records into a directory that `train` reads."""

import json
import logging
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from asd_edge.datasets.archives import extract_archive
from asd_edge.datasets.zenodo import Record, RemoteFile, download_file, fetch_record
from asd_edge.names import require_name
from asd_edge.storage import acquire_write_lock, write_atomically

# The (Zenodo record ID, output subdirectory) pairs of each subset.
_RECORDS_BY_SUBSET = {
    "development": [(3678171, "dev_data")],
    "additional": [(3727685, "eval_data")],
    "evaluation": [(3841772, "eval_data"), (3951620, "eval_data")],  # The clips, then their labels.
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DownloadSource:
    record: Record
    subdirectory: str
    """The destination of the record's files, relative to the output directory."""


def find_sources(
    server_url: str, subsets: Collection[str], machine_types: Collection[str] = ()
) -> list[DownloadSource]:
    """Return the records of `subsets`, limited to the files of `machine_types`. Fetches no file.

    Args:
        server_url: The base URL of Zenodo or a mirror.
        subsets: Any of `development`, `additional` and `evaluation`.
        machine_types: The types to download; empty for all.
    """
    sources = [
        DownloadSource(fetch_record(server_url, record_id), subdirectory)
        for subset in dict.fromkeys(subsets)
        for record_id, subdirectory in _RECORDS_BY_SUBSET[
            require_name(subset, _RECORDS_BY_SUBSET, "set")
        ]
    ]
    files = [file for source in sources for file in source.record.files]
    known_types = sorted({_parse_machine_type(file) for file in files} - {""})
    requested_types = {
        require_name(name, known_types, "machine type") for name in machine_types or known_types
    } | {""}

    def filter_files(record: Record) -> Record:
        selected = [file for file in record.files if _parse_machine_type(file) in requested_types]
        return replace(record, files=selected)

    return [replace(source, record=filter_files(source.record)) for source in sources]


def download_sources(
    sources: list[DownloadSource], output_directory: Path, show_progress: bool = False
) -> None:
    """Download and extract the files that `output_directory` lacks, and delete the archives.

    Args:
        sources: The result of `find_sources`.
        output_directory: The root of the data set. A second call resumes an interrupted download.
        show_progress: Whether to show a progress bar on stderr.
    """
    cache_directory = output_directory / ".downloads"  # Hidden, so that `scan` skips partial files.
    with acquire_write_lock(cache_directory / "download", timeout_seconds=0):
        for source in sources:
            for file in source.record.files:
                _install_file(
                    file, cache_directory, output_directory / source.subdirectory, show_progress
                )


def _install_file(
    file: RemoteFile, cache_directory: Path, output_directory: Path, show_progress: bool
) -> None:
    """Download `file` to `cache_directory`, then extract or move it to `output_directory`.

    A manifest in `cache_directory` lists the installed paths. If all exist, nothing is downloaded.
    """
    manifest_path = cache_directory / f"{file.name}.{file.checksum.partition(':')[2]}.json"
    if manifest_path.exists() and all(
        (output_directory / path).exists() for path in json.loads(manifest_path.read_text())
    ):
        _log.info("%s is already installed", file.name)
        return
    downloaded_path = download_file(file, cache_directory, show_progress)
    if _parse_machine_type(file):
        _log.info("extracting %s", file.name)
        installed_paths = [
            path.as_posix() for path in extract_archive(downloaded_path, output_directory)
        ]
    else:
        output_directory.mkdir(exist_ok=True)
        shutil.move(downloaded_path, output_directory / file.name)
        installed_paths = [file.name]
    write_atomically(manifest_path, json.dumps(installed_paths).encode())
    downloaded_path.unlink(missing_ok=True)


def _parse_machine_type(file: RemoteFile) -> str:
    """Return `fan` for a `file` named `dev_data_fan.zip`; "" for a non-zip, used by all types."""
    return Path(file.name).stem.rpartition("_")[2] if file.name.endswith(".zip") else ""
