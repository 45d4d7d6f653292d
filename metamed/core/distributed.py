"""Sharing work among the processes that `torchrun` starts. In a single process all of this does nothing.

Every exchange starts with a roll call, which a process that has failed answers with its error. So no process waits
for one that will never come.
"""

import atexit
import io
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed

from metamed.core.modules import own_gpu
from tasksets.common.errors import InputError

if TYPE_CHECKING:
    from metamed.encoders.base import Encoder
    from tasksets.cohort import Cohort

_TOGETHER = ContextVar("together", default=False)
# A process that dies is noticed at once, by its connection. One that is only slow may be encoding a large cohort.
_PATIENCE = timedelta(days=1)
_PLAIN = "plain values"


class _StoppedError(Exception):
    """Another process has failed, and all the others know."""


@contextmanager
def together() -> Iterator[None]:
    """A verb that every process calls with the same arguments. Outside one, each process works alone.

    If it fails in one process, it raises an `InputError` with that one's message in the others.
    """
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    if several:
        _group()
    token = _TOGETHER.set(several)
    try:
        yield
        gather({})
    except _StoppedError as stop:
        raise InputError(str(stop)) from None
    except Exception as error:
        if several:
            own = str(error) if isinstance(error, InputError) else f"Process {rank()} failed: {error!r}"
            with suppress(_StoppedError):
                _roll_call(own.encode(errors="replace"), failed=True)
        raise
    finally:
        _TOGETHER.reset(token)


@contextmanager
def command() -> Iterator[None]:
    """`together`, for the command line: only the first process prints, a user's error included."""
    try:
        with together(), ExitStack() as stack:
            for redirect in () if leads() else (redirect_stdout, redirect_stderr):
                stack.enter_context(redirect(io.StringIO()))
            yield
    except InputError:
        if leads():
            raise
        sys.exit(2)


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


def exchange(own: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What each process gave, by rank: tensors, which arrive on the CPU, and anything that JSON holds.

    torch's own `all_gather_object` would use pickle.
    """
    if size() == 1:
        return [dict(own)]
    tensors = {k: v.detach().to("cpu", copy=True).contiguous() for k, v in own.items() if isinstance(v, Tensor)}
    tensors[_PLAIN] = _as_tensor(json.dumps({k: v for k, v in own.items() if k not in tensors}).encode())
    messages = _roll_call(safetensors.torch.save(tensors) if own else b"")
    found = [safetensors.torch.load(message) if message else {} for message in messages]
    return [json.loads(each.pop(_PLAIN).numpy().tobytes()) | each if each else {} for each in found]


def gather(own: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every process's tensors, under keys that differ."""
    return {key: value for each in exchange(own) for key, value in each.items()}


def from_first(own: Mapping[str, Any]) -> dict[str, Any]:
    """What the first process gave."""
    return exchange({} if rank() else own)[0]


def add_up(tensor: Tensor) -> None:
    """Replace the tensor by its sum over the processes."""
    if size() > 1:
        _roll_call(b"")
        with _connected():
            distributed.all_reduce(tensor, group=_group())


def _roll_call(own: bytes, failed: bool = False) -> list[bytes]:
    """Every process's message, unless one has failed."""
    answers, messages = torch.zeros(size(), 2, dtype=torch.long), []
    answers[rank()] = torch.tensor([len(own), failed])
    with _connected():
        distributed.all_reduce(answers, group=_group())
        for sender, length in enumerate(answers[:, 0].tolist()):
            message = _as_tensor(own) if sender == rank() else torch.empty(length, dtype=torch.uint8)
            if length:
                distributed.broadcast(message, sender, group=_group())
            messages.append(message.numpy().tobytes())
    if answers[:, 1].any():
        raise _StoppedError(messages[int(answers[:, 1].argmax())].decode())
    return messages


def _as_tensor(message: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(message, np.uint8).copy())


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _StoppedError(f"Another process has stopped. Start them all again. The cause: {error}") from error


def preload(encoder: "Encoder", cohort: "Cohort") -> None:
    """Each process encodes a share into the cache, and then whatever it does not find there."""
    if size() > 1:
        with suppress(InputError):  # The pass over the whole cohort names all bad inputs, not one share's.
            encoder.preload(cohort.take(np.arange(rank(), len(cohort), size())))
        gather({})
    encoder.preload(cohort)
