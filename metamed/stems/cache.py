"""The feature cache: recent tensors in a bounded amount of memory, and stems' outputs on disk."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from tasksets.common.cache import DiskCache

_KEYS_A_READ = 1024  # Entries are held twice while they are read.


class FeatureCache:
    """Tensors by key. A key names the input's content, the weights, the precision and the view."""

    def __init__(self, most_bytes: int = 2**30) -> None:
        self.most_bytes, self._bytes = most_bytes, 0
        self._recent: OrderedDict[str, Tensor] = OrderedDict()
        self._disk, self._lock = DiskCache("features"), Lock()

    def get(self, keys: Sequence[str], on_disk: bool) -> dict[str, Tensor]:
        """The entries that exist, of those asked for."""
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
            for key in found:
                self._recent.move_to_end(key)
        missing = [key for key in keys if key not in found] if on_disk else []
        for start in range(0, len(missing), _KEYS_A_READ):
            stored = self._disk.get(missing[start : start + _KEYS_A_READ])
            read = {key: torch.from_numpy(np.frombuffer(raw, "<f4").copy()) for key, raw in stored.items()}
            self.put(read, on_disk=False)
            found |= read
        return found

    def stored(self, keys: Sequence[str]) -> set[str]:
        """Which of the keys are on disk, found without reading their values."""
        return set(self._disk.get(keys, values=False))

    def put(self, entries: Mapping[str, Tensor], on_disk: bool) -> None:
        """Only vectors go on disk."""
        if on_disk:
            self._disk.put({key: value.numpy().astype("<f4", copy=False).tobytes() for key, value in entries.items()})
        with self._lock:
            for key, value in entries.items():
                if self._recent.setdefault(key, value) is value:
                    self._bytes += value.nbytes
            while self._bytes > self.most_bytes:
                self._bytes -= self._recent.popitem(last=False)[1].nbytes


FEATURES = FeatureCache()
