"""The base class of modules that hold estimates from data."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class NoMetadata:
    """The metadata of a module that needs only buffers."""


class Fitted(nn.Module):
    """A module that holds estimates from data: buffers of any shape, and a dataclass of `metadata`.

    Both are replaced whole and never edited, so copies of the module share them. A subclass with metadata sets a frozen
    dataclass as its class attribute. Every field needs a default, and a value that JSON can hold. Tuples load as lists.

    Args:
        buffers: The names of the buffers, which are empty until the module is fitted.
    """

    metadata: Any = NoMetadata()

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    def mute(self) -> None:
        """Set aside what it has learned from labels and would keep when fitted again, for a test on those rows."""

    def get_extra_state(self) -> Tensor:
        return json_to_tensor(vars(self.metadata))

    def set_extra_state(self, state: Tensor) -> None:
        """Load the metadata. Child modules load afterwards, so an override can first build those that depend on it."""
        self.metadata = type(self.metadata)(**tensor_to_json(state))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        for name, buffer in self._buffers.items():
            if buffer is not None and prefix + name in state:
                self._buffers[name] = torch.empty_like(state[prefix + name], device=buffer.device)
        super()._load_from_state_dict(*args, **kwargs)


class Record(Fitted):
    """Metadata about a training run, kept in a state dict."""

    @property
    def facts(self) -> dict[str, Any]:
        """The metadata as a dictionary, such as `facts["training"]["kept_step"]`."""
        return dict(vars(self.metadata))


def json_to_tensor(value: Any) -> Tensor:
    """The value's JSON text as bytes, so that a state dict holds nothing but tensors."""
    return torch.from_numpy(np.frombuffer(json.dumps(value).encode(), np.uint8).copy())


def tensor_to_json(tensor: Tensor) -> Any:
    """The value that `json_to_tensor` was given."""
    return json.loads(tensor.numpy(force=True).tobytes())
