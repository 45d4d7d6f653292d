"""Sharing work among the processes that `torchrun` starts. In a single process all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed

if TYPE_CHECKING:
    from metamed.encoders.base import Encoder
    from tasksets.cohort import Cohort

_TOGETHER = ContextVar("together", default=False)


@contextmanager
def together() -> Iterator[None]:
    """A verb that every process calls with the same arguments. Outside one, each process works alone."""
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    if several and not distributed.is_initialized():
        distributed.init_process_group()
    token = _TOGETHER.set(several)
    try:
        yield
    finally:
        _TOGETHER.reset(token)


def rank() -> int:
    return distributed.get_rank() if _TOGETHER.get() else 0


def size() -> int:
    return distributed.get_world_size() if _TOGETHER.get() else 1


def leads() -> bool:
    """Whether this is the process that writes files and prints."""
    return int(os.environ.get("RANK", 0)) == 0 or "MASTER_ADDR" not in os.environ


def gather(own: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every process's tensors, under keys that differ. torch's own `all_gather_object` would use pickle."""
    if size() == 1:
        return own
    sent = torch.frombuffer(bytearray(safetensors.torch.save(own)), dtype=torch.uint8)
    lengths = torch.zeros(size(), dtype=torch.long).index_fill(0, torch.tensor(rank()), len(sent))
    distributed.all_reduce(lengths)
    found: dict[str, Tensor] = {}
    for sender, length in enumerate(lengths.tolist()):
        message = sent if sender == rank() else torch.empty(length, dtype=torch.uint8)
        distributed.broadcast(message, sender)
        found |= safetensors.torch.load(message.numpy().tobytes())
    return found


def preload(encoder: "Encoder", cohort: "Cohort") -> None:
    """Each process encodes a share into the cache, and then whatever it does not find there."""
    if size() > 1:
        encoder.preload(cohort.take(np.arange(rank(), len(cohort), size())))
        gather({})
    encoder.preload(cohort)
