"""How pretraining went: whether the network collapsed, and the words for it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tasksets.common.errors import counted

_LEAST_SPREAD, _LEAST_DIRECTIONS = 0.01, 1.5


def spread(vectors: Tensor) -> Tensor:
    """How far vectors `[n, d]` of unit length lie from their mean: 0 if all are alike, 1 if they point every way."""
    return functional.normalize(vectors, dim=1).var(dim=0, correction=0).sum().sqrt()


def variety(vectors: Tensor) -> dict[str, float]:
    """The `spread`, and the effective number of directions that share the variance (Roy and Vetterli, 2007)."""
    variances = torch.linalg.svdvals((vectors - vectors.mean(dim=0)).cpu().double()).square()
    directions = torch.special.entr(variances / variances.sum().clamp(min=1e-30)).sum().exp()
    return {"spread": spread(vectors).item(), "directions": directions.item()}


def collapsed(measured: dict[str, float]) -> bool:
    """Whether vectors of this `variety` are all alike, or lie along one line."""
    return measured["spread"] < _LEAST_SPREAD or measured["directions"] < _LEAST_DIRECTIONS


def summary(record: dict[str, Any]) -> str:
    """An encoder's record of pretraining, in sentences."""
    before, after = record["before"], record["after"]
    said = (
        f"Pretrained on {counted(record['samples'], 'sample')} with {' + '.join(record['objective'])} for "
        f"{counted(record['steps'], 'step')}. Its vectors have a spread of {after['spread']:.2f} and vary in "
        f"{after['directions']:.1f} directions ({before['spread']:.2f} and {before['directions']:.1f} at the start)."
    )
    remedy = " It has collapsed, and barely tells pictures apart. Lower lr, or use or add simclr or vicreg."
    return said + remedy * record["collapsed"]
