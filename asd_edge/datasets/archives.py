"""Extract a zip archive without writing partial files or files outside the output directory."""

import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from asd_edge.errors import DataError


def extract_archive(archive_path: Path, output_directory: Path) -> list[Path]:
    """Extract `archive_path`, and return the files' paths relative to `output_directory`.

    Symbolic links are extracted as regular files.
    """
    staging_directory = archive_path.with_name(f"{archive_path.name}.unpacking")
    try:
        with zipfile.ZipFile(archive_path) as archive:
            for member_name in archive.namelist():
                member_path = PureWindowsPath(member_name)  # Parses both separators, and drives.
                if member_path.anchor or ".." in member_path.parts:
                    raise DataError(
                        f"{archive_path.name} contains {member_name!r}, which is outside the "
                        f"output directory {output_directory}"
                    )
            shutil.rmtree(staging_directory, ignore_errors=True)
            required_bytes = sum(member.file_size for member in archive.infolist())
            free_bytes = shutil.disk_usage(archive_path.parent).free
            if required_bytes > free_bytes:
                raise DataError(
                    f"extracting {archive_path} needs {required_bytes / 1e9:.1f} GB of free space; "
                    f"{free_bytes / 1e9:.1f} GB is available"
                )
            archive.extractall(staging_directory)
        relative_paths = sorted(
            path.relative_to(staging_directory)
            for path in staging_directory.rglob("*")
            if path.is_file()
        )
        for path in relative_paths:
            (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging_directory / path, output_directory / path)
        return relative_paths
    except (zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"cannot extract {archive_path}: {error}") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
