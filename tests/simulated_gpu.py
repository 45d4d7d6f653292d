"""A stand-in for CUDA, so that a machine without a GPU still finds tensors on the wrong device.

Everything is computed on the CPU. The simulation keeps a set of the memory that would be on the GPU, answers questions
about devices from it, and raises where CUDA would. It sees the calls that Python makes in the test's own thread. So it
knows nothing of the backward pass, of kernels or of speed.
"""

import sys
from collections import Counter
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda:0")
MOVES = {"to", "cuda", "cpu", "type_as"}
# The result is where the first argument is, and the others may be anywhere.
LED_BY_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as", "tensor_split", "__getitem__", "__setitem__"}
# Python needs their result, or their result's size, so it waits until the GPU has done all that is queued.
WAITS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "unique", "bincount", "linalg_solve", "linalg_inv", "linalg_cholesky"}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)


def memory_of(tensor):
    plain = torch.func.debug_unwrap(tensor)
    return (plain.coalesce().values() if plain.is_sparse else plain).untyped_storage()


class SimulatedGPU(TorchFunctionMode):
    """`uploads` and `waits` count, by the calling function's name, what metamed's own code asked for."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.memory, self.uploads, self.waits = WeakSet(), Counter(), Counter()
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)

    def holds(self, tensor):
        return memory_of(tensor) in self.memory

    def take(self, result):
        self.memory.update(map(memory_of, tensors_in(result)))
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in MOVES:
            return self.move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name == "_parse_to" and any(map(self.holds, tensors_in(args))):  # From `module.to(tensor)`.
            return (CUDA, *function(*args, **kwargs)[1:])
        if name in ("__set__", "device", "backward", "_parse_to", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        given = list(tensors_in(args[:1] if name in {*LED_BY_THE_FIRST, "__deepcopy__"} else [args, kwargs]))
        there = any(map(self.holds, given))
        if there:
            self.check(name, given, kwargs)
        elif name == "__getitem__" and any(each.ndim and self.holds(each) for each in tensors_in(args[1])):
            raise RuntimeError("A tensor on the CPU is indexed by one on the simulated GPU.")
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs = kwargs | {"device": "cpu"} if there else kwargs
        result = function(*args, **kwargs)
        if there and name in ("as_tensor", "asarray") and not self.holds(result):
            result = result.clone()
        return self.take(result) if there else result

    def attribute(self, getter, tensor):
        value, answers = getter(tensor), {"device": CUDA, "is_cuda": True, "is_cpu": False}
        name = getattr(getter.__self__, "__name__", None)
        if (name in answers or isinstance(value, torch.Tensor)) and self.holds(tensor):
            return self.take(answers.get(name, value))
        return value

    def move(self, name, tensor, *args, copy=False, non_blocking=False, **kwargs):
        here = there = self.holds(tensor)
        dtype, layout = kwargs.pop("dtype", None), kwargs.pop("memory_format", torch.preserve_format)
        for each in [*args, *kwargs.values(), *({name} & {"cpu", "cuda"})]:
            if isinstance(each, torch.Tensor):
                there, dtype = self.holds(each), each.dtype
            elif isinstance(each, str | torch.device):
                there = torch.device(each).type == "cuda"
            elif isinstance(each, torch.dtype):
                dtype = each
        if there and not here:
            self.count(self.uploads)
        if there != here and not (there and non_blocking):
            self.count(self.waits)
        moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or there != here, memory_format=layout)
        return self.take(moved) if there else moved

    def check(self, name, given, kwargs):
        """Raise as CUDA would, for a call with a tensor on the GPU."""
        strays = [each for each in given if each.ndim and each.numel() and not self.holds(each)]
        if strays and not name.startswith(("_foreach", "_fused")) and name != "grad":
            raise RuntimeError(f"{name} has tensors on both the CPU and the simulated GPU.")
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A tensor on the simulated GPU cannot become an array.")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} has a CPU's generator for a tensor on the simulated GPU.")
        if name in WAITS:
            self.count(self.waits)

    @staticmethod
    def count(counter):
        frame = sys._getframe()
        while frame.f_code.co_filename == __file__ or frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith(("metamed", "tasksets")):
            counter[frame.f_code.co_qualname] += 1
