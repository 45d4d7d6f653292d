"""How well terms fit classes' profiles, measured in several ways."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from metamed.encoders.phenotypes import Phenotypes
from metamed.learners.terms.profiles import Lookup

_DECAY = 0.6  # What an ancestor counts for, with each step up.
_FLOOR = 0.1  # The likelihood ratio of a term that has nothing to do with the class.
_NATS = 5.0  # The information in a term that no class has, however many there are.


class Evidence:
    """Measures `[terms, classes]` of the terms at `indices`, against the profiles in a learner's `state`.

    Each is scaled to about 1, whatever the number of classes.

    Attributes:
        indices: Of the terms and all their ancestors.
        have: The roots of the proportions of each class that have them.
    """

    def __init__(self, encoder: Phenotypes, state: Mapping[str, Tensor], indices: Tensor) -> None:
        owners, above, steps = encoder.lineage(indices)
        self.indices, self._above = above.unique(return_inverse=True)
        self._starts = torch.searchsorted(owners, torch.arange(len(indices), device=indices.device))
        self.own = torch.searchsorted(self.indices, indices)
        self._lookup, self._state = Lookup(state, self.indices), state
        self.have = self._lookup.roots("have")
        self._breadth = encoder.breadth[self.indices, None]
        self._decays = _DECAY ** steps.to(self._breadth)
        self._totals = self.summed(torch.ones_like(self._breadth))

    def summed(self, values: Tensor) -> Tensor:
        """The sum of `values [indices, classes]` over each term and its ancestors, less with each step up."""
        return functional.embedding_bag(self._above, values, self._starts, mode="sum", per_sample_weights=self._decays)

    def mean(self, values: Tensor) -> Tensor:
        return self.summed(values) / self._totals

    def highest(self, values: Tensor) -> Tensor:
        return functional.embedding_bag(self._above, values, self._starts, mode="max")

    def information(self, roots: Tensor) -> Tensor:
        """Each term's information, `[indices, 1]`, which is higher the fewer classes have it."""
        return _information(roots.norm(dim=1, keepdim=True).square(), self._breadth, roots.shape[1])

    def ratio(self, roots: Tensor) -> Tensor:
        """How much commoner the term, or failing that an ancestor, is in the class than in all of them."""
        return _FLOOR + self.mean(roots * self.information(roots).exp())

    def denial(self) -> Tensor:
        """How firmly the class lacks the term, or one above it."""
        return self.highest(self._lookup.roots("denied")).square() * (1 - self.have[self.own])

    def basic(self) -> list[Tensor]:
        """The log of the likelihood ratio, and the term's part in the cosine with the profile."""
        return self._fit(self.have, self._state["sizes"][0])

    def _fit(self, roots: Tensor, lengths: Tensor) -> list[Tensor]:
        return [self.ratio(roots).log() / 3, self.summed(roots * self.information(roots)) * (2 / lengths)]

    def further(self) -> list[Tensor]:
        """Measures that only training can weigh. Some are of the term alone, or of the class alone."""
        named, asked, lack = map(self._lookup.roots, ("named", "asked", "lack"))
        have, information = self.have, self.information(self.have)
        return [
            *(each[self.own] for each in (have, named, asked)),
            *(self.highest(each * information) / 3 for each in (have, named)),  # Resnik's similarity, by frequency.
            self.highest(lack),
            *self._fit(self._lookup.mentioned(), self._state["sizes"][1]),
            self._state["counts"].clamp(min=1).log()[None] / 2,
            self._state["sizes"][2].log1p()[None] - 2,
            self._state["sizes"][3].log1p()[None] / 2,
            information[self.own] / 3 - 1,
            -self._breadth[self.own].log() / 3 - 2.5,
        ]


def lengths(proportions: sparse.csr_array, breadth: np.ndarray) -> np.ndarray:
    """The length of each class's profile, with each term weighed by its information."""
    information = _information(
        torch.from_numpy(proportions.sum(axis=0)), torch.from_numpy(breadth), proportions.shape[0]
    )
    return np.sqrt(proportions @ information.numpy() + 1e-6)


def _information(totals: Tensor, breadth: Tensor, classes: int) -> Tensor:
    """Minus the log of the share of classes that have each term, scaled so that a term which none has gets `_NATS`.

    Two imagined classes have it as often as its breadth suggests, which is all there is to go by among few.
    """
    return (-((totals + breadth.sqrt()) / (classes + 2)).log() * (_NATS / math.log(classes + 2))).clamp(min=0)
