"""Fetch a Zenodo record's metadata, and download its files."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pooch
import requests
from tqdm import tqdm
from urllib3.util import Retry

from asd_edge import __version__
from asd_edge.errors import DataError
from asd_edge.names import escape_file_stem

_TIMEOUT_SECONDS = 60
_MAX_RATE_LIMIT_RETRIES = 5
_CHUNK_BYTES = 1 << 16
_CHECKSUM_PATTERN = re.compile(r"(md5|sha1|sha256|sha512):[0-9a-f]+")


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    """In bytes."""
    checksum: str
    """`<algorithm>:<hex digest>`."""
    url: str


@dataclass(frozen=True)
class Record:
    title: str
    authors: list[str]
    licence: str | None
    page: str
    """The URL of the record's web page."""
    files: list[RemoteFile]


def fetch_record(server_url: str, record_id: int) -> Record:
    """Return the metadata and file list of `record_id` from Zenodo or a mirror at `server_url`."""
    server_url = server_url.rstrip("/")
    url = f"{server_url}/api/records/{record_id}"
    try:
        with _create_session() as session:
            response = session.get(url, timeout=_TIMEOUT_SECONDS)
        response.raise_for_status()
    except requests.RequestException as error:
        raise DataError(f"cannot fetch {url}: {error}") from error
    try:
        body = response.json()
        metadata = body["metadata"]
        return Record(
            metadata["title"],
            [author["name"] for author in metadata.get("creators", [])],
            metadata.get("license", {}).get("id"),
            f"{server_url}/records/{record_id}",
            [
                _build_remote_file(url, entry["key"], entry["size"], entry["checksum"])
                for entry in body["files"]
            ],
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"the response from {url} is not a Zenodo record: {error!r}") from error


def download_file(file: RemoteFile, output_directory: Path, show_progress: bool = False) -> Path:
    """Download or resume `file`, verify its checksum, and return its path in `output_directory`."""
    partial_path = output_directory / f"{file.name}.part"

    def run_download(url: str, output_file: str, pooch: object) -> None:
        # pooch's default downloader cannot resume, and these files are gigabytes in size.
        _download_with_retries(file, partial_path, show_progress)
        partial_path.replace(output_file)

    try:
        return Path(
            pooch.retrieve(file.url, file.checksum, file.name, output_directory, None, run_download)
        )
    except requests.RequestException as error:
        raise DataError(f"cannot fetch {file.name}: {error}. Run again to resume") from error
    except ValueError as error:
        raise DataError(
            f"{file.name} failed its checksum {file.checksum} and was deleted; run again"
        ) from error


def _create_session() -> requests.Session:
    """Return a session that retries on HTTP 429, after the delay in the Retry-After header."""
    session = requests.Session()
    session.headers["User-Agent"] = f"asd-edge/{__version__}"  # Zenodo rejects the default one.
    retry_policy = Retry(
        _MAX_RATE_LIMIT_RETRIES,
        connect=0,
        read=0,
        other=0,
        status_forcelist=[429],
        backoff_factor=2,
    )
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry_policy))
    return session


def _build_remote_file(record_url: str, name: str, size_bytes: int, checksum: str) -> RemoteFile:
    """Return the file `name` of `record_url`. Raise ValueError for an invalid name or checksum."""
    if not name or name != escape_file_stem(name):
        raise ValueError(f"file name {name!r} is not a single path component")
    if not _CHECKSUM_PATTERN.fullmatch(checksum):
        raise ValueError(f"file {name!r} has checksum {checksum!r}; expected <algorithm>:<digest>")
    return RemoteFile(name, int(size_bytes), checksum, f"{record_url}/files/{quote(name)}/content")


def _download_with_retries(file: RemoteFile, partial_path: Path, show_progress: bool) -> None:
    """Download the rest of `file` to `partial_path`, retrying while each attempt adds bytes."""
    partial_path.touch()
    while (offset_bytes := partial_path.stat().st_size) < file.size:
        try:
            _download_range(file, partial_path, offset_bytes, show_progress)
        except requests.RequestException:
            if partial_path.stat().st_size <= offset_bytes:
                raise
        if (size_bytes := partial_path.stat().st_size) <= offset_bytes:
            raise requests.ConnectionError(
                f"the transfer ended at {size_bytes} of {file.size} bytes"
            )


def _download_range(
    file: RemoteFile, partial_path: Path, offset_bytes: int, show_progress: bool
) -> None:
    """Append `file` from `offset_bytes` to `partial_path`; overwrite it if Range is unsupported."""
    headers = {"Accept-Encoding": "identity"}
    if offset_bytes:
        headers["Range"] = f"bytes={offset_bytes}-"
    with (
        _create_session() as session,
        session.get(file.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response,
    ):
        response.raise_for_status()
        resumed_bytes = (
            offset_bytes if response.status_code == requests.codes.partial_content else 0
        )
        progress_bar = tqdm(
            desc=file.name,
            total=file.size,
            initial=resumed_bytes,
            unit="B",
            unit_scale=True,
            mininterval=1,
            disable=not show_progress,
        )
        with progress_bar, partial_path.open("ab" if resumed_bytes else "wb") as output:
            for chunk in response.iter_content(_CHUNK_BYTES):
                progress_bar.update(output.write(chunk))
                if output.tell() > file.size:
                    return  # The oversized file then fails checksum verification.
