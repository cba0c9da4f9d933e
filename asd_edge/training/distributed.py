"""Data-parallel training across the processes that `torchrun` starts."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from asd_edge.errors import ConfigError


@dataclass(frozen=True)
class Process:
    """The device and rank of one training process. Only the leader (rank 0) writes files."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def wrap_module(self, module: nn.Module) -> nn.Module:
        """Return `module`, wrapped so that its gradients are averaged over the processes."""
        return module if self.world_size == 1 else DistributedDataParallel(module)

    def wait_for_all_ranks(self) -> None:
        if self.world_size > 1:
            torch.distributed.barrier()

    def broadcast(self, value: bool) -> bool:
        """Return the leader's `value` in every process."""
        flag = torch.tensor(int(value), device=self.device)
        if self.world_size > 1:
            torch.distributed.broadcast(flag, src=0)
        return bool(flag)


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[Process]:
    """Yield this process's `Process`, inside a process group if `WORLD_SIZE` is above 1."""
    device = _choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Process(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with warnings.catch_warnings():
            # False positive: with one input channel, a kernel's contiguous and channels-last
            # layouts are identical, but their strides differ.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            yield Process(device, torch.distributed.get_rank(), torch.distributed.get_world_size())
    finally:
        torch.distributed.destroy_process_group()


def _choose_device(name: str | None) -> torch.device:
    """Return the device `name`. None selects CUDA if available; the default index is LOCAL_RANK."""
    device_type, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(
        ":"
    )
    if device_type == "cpu":
        return torch.device("cpu")
    index = index or os.environ.get("LOCAL_RANK", "0")
    if device_type != "cuda" or not index.isdigit():
        raise ConfigError(f"unknown device {name!r}; use cpu, cuda or cuda:N")
    if int(index) >= torch.cuda.device_count():
        raise ConfigError(
            f"device cuda:{index} is unavailable: PyTorch sees {torch.cuda.device_count()} GPUs"
        )
    return torch.device("cuda", int(index))
