"""Telling an input of another sort altogether from an ordinary one."""

import torch
from torch import Tensor

from metamed.core.algebra import class_means, squared_distances
from metamed.core.modules import Fitted

_MOST_CENTRES = 64
# An ordinary input lies within this many times the distance that 95% of known ones keep to, ...
_MARGIN = 1.15
# ... or within this share of a vector's length, which leaves room for new classes and sites beside a uniform cohort.
_LEAST_RADIUS = 0.45


class Novelty(Fitted):
    """A few centres of the training inputs' `Encoder.plain_vectors`, and how far from them ordinary inputs lie."""

    centres: Tensor
    radius: Tensor

    def __init__(self) -> None:
        super().__init__("centres", "radius")

    def fit(self, looks: Tensor, labels: Tensor) -> None:
        self.centres = _centres(looks, labels)
        self.radius = _radius(distances(looks, self.centres), looks)

    def with_support(self, looks: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The centres and the radius for a predictor, which also finds its support set ordinary."""
        centres = torch.cat([_centres(looks, labels), looks.mean(dim=0, keepdim=True)])
        if self.centres.numel():
            return torch.cat([self.centres, centres]), self.radius
        # Each example's distance from the mean of the others.
        apart = (looks - centres[-1]).norm(dim=1) * len(looks) / max(1, len(looks) - 1)
        return centres, _radius(apart, looks)


def distances(looks: Tensor, centres: Tensor) -> Tensor:
    """To the nearest centre, `[n]`."""
    return squared_distances(looks, centres).amin(dim=1).clamp(min=0).sqrt()


def _centres(looks: Tensor, labels: Tensor) -> Tensor:
    buckets = labels % _MOST_CENTRES
    return class_means(looks, (buckets[:, None] == buckets.unique()).to(looks))


def _radius(apart: Tensor, looks: Tensor) -> Tensor:
    return torch.maximum(_MARGIN * apart.quantile(0.95), _LEAST_RADIUS * looks.norm(dim=1).mean())
