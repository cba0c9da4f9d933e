"""Detection of hardware bfloat16 support, for mixed-precision training."""

from functools import cache
from pathlib import Path

import torch

_CPUINFO_PATH = Path("/proc/cpuinfo")
_CPU_FLAG = "avx512_bf16"


@cache
def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes in bfloat16 without emulation."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(_CPU_FLAG))
    # PyTorch 2.10 and earlier have no public query for this flag.
    return _CPUINFO_PATH.exists() and _CPU_FLAG in _CPUINFO_PATH.read_text().split()
