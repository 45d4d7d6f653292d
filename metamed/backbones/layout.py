"""Named parts of one vector, and the types in which the cache stores them."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Part(NamedTuple):
    """One named piece of an input's vector.

    Attributes:
        shape: For one input.
        dtype: What the cache stores. Any float type rounds. `torch.uint8` spreads 256 levels over each input's own
            range, separately for each index of the last axis, so it suits tokens `[positions, width]`.
        key: Names how the part was computed, beyond what its extractor's key says.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    key: str = ""

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def pack(self, values: Tensor) -> Tensor:
        """Inputs `[n, *shape]` as they are stored, uint8 `[n, bytes]`, on the same device."""
        if self.dtype.is_floating_point:
            limit = torch.finfo(self.dtype).max
            return _bytes((values if self.dtype == values.dtype else values.clamp(-limit, limit)).to(self.dtype))
        return torch.cat([_bytes(each) for each in _quantised(values, torch.uint8)], dim=1)

    def rounded(self, values: Tensor) -> Tensor:
        """Inputs `[n, *shape]` with the rounding of a part that is stored as `torch.uint8`. It can be exported."""
        low, step, levels = _quantised(values, torch.float32)
        return (levels * step + low).view_as(values)

    def unpack(self, packed: Tensor) -> Tensor:
        """Stored inputs, uint8 `[n, bytes]`, as float32 `[n, *shape]`, on the same device."""
        if self.dtype.is_floating_point:
            return packed.view(self.dtype).float().view(-1, *self.shape)
        last = self.shape[-1]
        ranges, levels = packed.split([8 * last, self.width], dim=1)
        low, step = ranges.flatten().clone().view(torch.float32).view(-1, 2, last).split(1, dim=1)
        return levels.float().view(len(packed), -1, last).mul_(step).add_(low).view(-1, *self.shape)


class Layout(dict[str, Part]):
    """Parts by name, in the order in which they lie along the last axis of prepared inputs.

    >>> layout = Layout(place=Part((2,)), tokens=Part((4, 3), torch.float16))
    >>> layout.split(torch.zeros(5, layout.width))["tokens"].shape
    torch.Size([5, 4, 3])
    """

    @property
    def width(self) -> int:
        return sum(part.width for part in self.values())

    def only(self, names: Iterable[str] | None) -> "Layout":
        """The layout of these parts in this order, or of all for None."""
        return self if names is None else Layout({name: self[name] for name in names})

    def split(self, inputs: Tensor) -> dict[str, Tensor]:
        """`[..., width]` as a view `[..., *shape]` of each part."""
        pieces = zip(self.items(), inputs.split([part.width for part in self.values()], dim=-1), strict=True)
        return {name: piece.view(*piece.shape[:-1], *part.shape) for (name, part), piece in pieces}

    def join(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Parts `[n, *shape]` as `[n, width]`."""
        pieces = [parts[name].reshape(len(parts[name]), part.width) for name, part in self.items()]
        return torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]


def _quantised(values: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The lowest value and the step for each index of the last axis, and the values as levels from 0 to 255."""
    rows = values.float()[:, None].flatten(1, -2)
    low = rows.amin(dim=1, keepdim=True)
    step = ((rows.amax(dim=1, keepdim=True) - low) / 255).clamp(min=1e-30)
    return low, step, (rows - low).div_(step).round_().to(dtype)


def _bytes(values: Tensor) -> Tensor:
    return values.contiguous().view(-1).view(torch.uint8).view(len(values), -1)
