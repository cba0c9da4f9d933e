from dataclasses import replace

import pytest
import torch

from asd_edge.training import precision
from asd_edge.training.checkpoint import load_checkpoint
from asd_edge.training.recipes import base
from stored_v2 import DIRECTORY

CPU = torch.device("cpu")
has_native_bfloat16 = precision.has_native_bfloat16.__wrapped__  # Bypasses the cache.


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [({"avx512_bf16": True}, True), ({"avx512_bf16": False}, False), ({"bf16": True}, False)],
)
def test_cpu_support_follows_torch_capabilities(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    assert has_native_bfloat16(CPU) is expected


@pytest.mark.parametrize(
    ("flags", "expected"), [("avx512f avx512_bf16", True), ("avx512f", False), (None, False)]
)
def test_older_torch_reads_the_cpu_flags(monkeypatch, tmp_path, flags, expected):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr(precision, "_CPUINFO_PATH", tmp_path / "cpuinfo")
    if flags:
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")
    assert has_native_bfloat16(CPU) is expected


@pytest.mark.parametrize(
    ("is_requested", "is_native", "expected"),
    [(True, True, torch.bfloat16), (True, False, torch.float32), (False, True, torch.float32)],
)
def test_autocast_needs_the_setting_and_hardware(monkeypatch, is_requested, is_native, expected):
    monkeypatch.setattr(base, "has_native_bfloat16", lambda _: is_native)
    recipe = load_checkpoint(DIRECTORY / "xvector.safetensors", "pump").recipe
    recipe.settings = replace(recipe.settings, mixed_precision=is_requested)
    with recipe.mixed_precision():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == expected
