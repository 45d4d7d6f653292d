"""Sharing work among the processes that `torchrun` starts. In a single process all of this does nothing.

If one process fails, `torchrun` ends the others.
"""

import atexit
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed, nn

from metamed.core.modules import Frozen, outside_frozen, own_gpu, trained_tensors
from metamed.nn.fitted import json_to_tensor, tensor_to_json
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

_TOGETHER = ContextVar("together", default=False)
# A process that dies is noticed at once, by its connection. One that is only slow may be encoding a large cohort.
_PATIENCE = timedelta(days=1)
_PLAIN = "plain values"


@contextmanager
def together() -> Iterator[None]:
    """Marks a verb that every process calls with the same arguments. Outside one, each process works alone."""
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    if several:
        _group()
    token = _TOGETHER.set(several)
    try:
        yield
        barrier()
    finally:
        _TOGETHER.reset(token)


@contextmanager
def command() -> Iterator[None]:
    """`together`, for the command line, where only the first process prints. Any process reports its own error."""
    with together(), ExitStack() as stack:
        for redirect in () if leads() else (redirect_stdout, redirect_stderr):
            stack.enter_context(redirect(io.StringIO()))
        yield


@cache
def _group() -> Any:
    """A group of our own, since the caller's may not carry tensors of the CPU."""
    devices, backend = torch.cuda.device_count(), "gloo"
    if devices:
        torch.cuda.set_device(own_gpu().index or 0)
    if devices >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)) and distributed.is_nccl_available():
        backend = "cpu:gloo,cuda:nccl"  # NCCL refuses processes that share a device.
    if not distributed.is_initialized():
        distributed.init_process_group(backend)
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return distributed.new_group(backend=backend, timeout=_PATIENCE)


def rank() -> int:
    return distributed.get_rank() if _TOGETHER.get() else 0


def size() -> int:
    return distributed.get_world_size() if _TOGETHER.get() else 1


def leads() -> bool:
    """Whether this is the process that writes files and prints."""
    return int(os.environ.get("RANK", 0)) == 0 or "MASTER_ADDR" not in os.environ


def share(whole: range) -> range:
    """This process's part. The parts follow each other by rank, and some are empty if there is too little."""
    return whole[-(-len(whole) * rank() // size()) : -(-len(whole) * (rank() + 1) // size())]


def barrier() -> None:
    """Wait until every process is here."""
    if size() > 1:
        distributed.all_reduce(torch.zeros(1), group=_group())


def exchange(own: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What each process gave, by rank: tensors, which arrive on the CPU, and anything that JSON holds.

    torch's own `all_gather_object` would use pickle.
    """
    if size() == 1:
        return [dict(own)]
    tensors = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in own.items() if isinstance(v, Tensor)}
    tensors[_PLAIN] = json_to_tensor({k: v for k, v in own.items() if k not in tensors})
    message = torch.frombuffer(bytearray(safetensors.torch.save(tensors)), dtype=torch.uint8)
    lengths, found = torch.zeros(size(), dtype=torch.long), []
    lengths[rank()] = len(message)
    distributed.all_reduce(lengths, group=_group())
    for sender, length in enumerate(lengths.tolist()):
        sent = message if sender == rank() else message.new_empty(length)
        distributed.broadcast(sent, sender, group=_group())
        values = safetensors.torch.load(sent.numpy().tobytes())
        found.append(tensor_to_json(values.pop(_PLAIN)) | values)
    return found


def from_first(own: Mapping[str, Any]) -> dict[str, Any]:
    """What the first process gave."""
    return exchange({} if rank() else own)[0]


class _Replica(nn.Module):
    """The tensors of a module that processes must share. Frozen networks and fitted statistics are alike already."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        parts = (part for part in outside_frozen(module) if not isinstance(part, Frozen))
        self.weights = nn.ParameterList(each for part in parts for each in part.parameters(recurse=False))
        for number, each in enumerate(trained_tensors(module).values()):
            if not isinstance(each, nn.Parameter):
                self.register_buffer(f"running{number}", each)
        self.unused = nn.Parameter(self.weights[0].new_zeros(()))

    def forward(self, compute_loss: Callable[[], Any]) -> Any:
        return compute_loss()

    def idle(self) -> dict[str, Tensor]:
        """The loss of a process that has no episode in a step, but must take part in the backward pass."""
        return {"loss": 0 * self.unused}


def data_parallel(module: nn.Module) -> nn.parallel.DistributedDataParallel:
    """Copy the first process's weights, and return a wrapper to call with a function that computes a loss."""
    return nn.parallel.DistributedDataParallel(_Replica(module), process_group=_group(), find_unused_parameters=True)


def preload(encoder: Any, cohort: Cohort) -> None:
    """Have each process encode a part of the cohort into the cache, and then whatever it does not find there."""
    if size() > 1:
        with suppress(InputError):  # The pass over the whole cohort names all bad inputs, not one part's.
            encoder.preload(cohort.take(np.arange(rank(), len(cohort), size())))
        barrier()
    encoder.preload(cohort)
