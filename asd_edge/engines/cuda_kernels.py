"""Which GPU architectures a build of ONNX Runtime holds CUDA kernels for.

Neither the version nor the package name shows this: PyPI's aarch64 wheels before 1.32 have no
kernels for a Jetson, and source builds of the same versions do. So the fatbin headers are parsed.

export/install.py imports this before anything is installed, so it uses only the standard library.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asd_edge.engines.nvidia import Version

PROVIDER_LIBRARY = "capi/libonnxruntime_providers_cuda.so"
"""Relative to the directory of the package `onnxruntime`."""

_ELF_HEADER = struct.Struct("<6s34xQ10xHHH")  # e_ident, e_shoff, e_shentsize, e_shnum, e_shstrndx
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION_HEADER = struct.Struct("<I20xQQ")  # sh_name, sh_offset, sh_size
_SECTION_NAME = b".nv_fatbin\0"
_FATBIN_HEADER = struct.Struct("<4s2xHQ")  # magic, header size, total size of the entries
_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_ENTRY_HEADER = struct.Struct("<H2xIQ12xI")  # kind, header size, payload size, architecture
_CUBIN = 2


class Architecture(NamedTuple):
    compute_capability: Version
    is_cubin: bool
    """False for intermediate code such as PTX, which the driver compiles for any newer GPU."""

    def can_run_on(self, gpu_capability: Version) -> bool:
        """Apply CUDA's most permissive compatibility rule: only a False result is certain."""
        is_same_major = self.compute_capability[0] == gpu_capability[0]
        return self.compute_capability <= gpu_capability and (is_same_major or not self.is_cubin)


def lacks_kernels(package_directory: Path, gpu_capabilities: Sequence[Version]) -> bool:
    """Whether the CUDA provider in `package_directory` runs on none of `gpu_capabilities`.

    False if there is no such provider or its format is unknown, since nothing is proven then.
    """
    is_any_parsed = False
    try:
        with (
            (package_directory / PROVIDER_LIBRARY).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
        ):
            # The first match ends the scan, so a suitable library costs only a few page reads.
            for architecture in _parse_fatbins(library, *_find_fatbin_section(library)):
                if any(map(architecture.can_run_on, gpu_capabilities)):
                    return False
                is_any_parsed = True
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return False
    return is_any_parsed


def _find_fatbin_section(library: mmap.mmap) -> tuple[int, int]:
    """Return the start and end offsets of the section `.nv_fatbin`."""
    identity, table_offset, stride, section_count, names_index = _ELF_HEADER.unpack_from(library)
    if identity != _ELF_64_LITTLE_ENDIAN:
        raise ValueError(f"e_ident is {identity!r}; expected {_ELF_64_LITTLE_ENDIAN!r}")
    sections = [
        _SECTION_HEADER.unpack_from(library, table_offset + index * stride)
        for index in range(section_count)
    ]
    for name_offset, start, size in sections:
        name_start = sections[names_index][1] + name_offset
        if library[name_start : name_start + len(_SECTION_NAME)] == _SECTION_NAME:
            return start, start + size
    raise ValueError("the library has no section .nv_fatbin")


def _parse_fatbins(library: mmap.mmap, offset: int, section_end: int) -> Iterator[Architecture]:
    """Yield the architecture of each fatbin entry. Each compiled source file has one fatbin."""
    while (offset := library.find(_FATBIN_MAGIC, offset, section_end)) >= 0:  # Skips padding.
        _, header_size, entries_size = _FATBIN_HEADER.unpack_from(library, offset)
        if header_size < _FATBIN_HEADER.size:
            raise ValueError(f"the fatbin at offset {offset} has header size {header_size}")
        offset += header_size
        fatbin_end = offset + entries_size
        while offset < fatbin_end:
            kind, header_size, payload_size, sm_number = _ENTRY_HEADER.unpack_from(library, offset)
            if header_size < _ENTRY_HEADER.size:
                raise ValueError(f"the entry at offset {offset} has header size {header_size}")
            yield Architecture(divmod(sm_number, 10), is_cubin=kind == _CUBIN)
            offset += header_size + payload_size
