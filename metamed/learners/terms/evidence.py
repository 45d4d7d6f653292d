"""How well terms fit classes' profiles, measured in several ways."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from metamed.encoders.phenotypes import Phenotypes
from metamed.learners.terms.profiles import looked_up

_DECAY = 0.6  # What an ancestor counts for, with each step up.
_FLOOR = 0.1  # The likelihood ratio of a term that has nothing to do with the class.
_NATS = 5.0  # The information in a term that no class has, however many there are.
_ASKED = 0.5  # A paper looks for the signs of the disease that it is about, so those that it excludes tell of it too.


class Evidence:
    """Measures `[terms, classes]` of the terms at `places`, against the profiles in a learner's `state`.

    Each is scaled to about 1, whatever the number of classes.

    Attributes:
        places: Of the terms and all their ancestors.
        shares: The profiles' there.
    """

    def __init__(self, encoder: Phenotypes, state: Mapping[str, Tensor], places: Tensor) -> None:
        owners, above, steps = encoder.lineage(places)
        self.places, self._above = above.unique(return_inverse=True)
        self._starts = torch.searchsorted(owners, torch.arange(len(places), device=places.device))
        self.own = torch.searchsorted(self.places, places)
        self.shares, self._state = looked_up(state, self.places), state
        self._breadth = encoder.breadth[self.places, None]
        self._decays = _DECAY ** steps.to(self._breadth)
        self._totals = self.summed(torch.ones_like(self._breadth))

    def summed(self, values: Tensor) -> Tensor:
        """Over each term and its ancestors, less with each step up, from `values` at all the `places`."""
        return functional.embedding_bag(self._above, values, self._starts, mode="sum", per_sample_weights=self._decays)

    def mean(self, values: Tensor) -> Tensor:
        return self.summed(values) / self._totals

    def highest(self, values: Tensor) -> Tensor:
        return functional.embedding_bag(self._above, values, self._starts, mode="max")

    def information(self, roots: Tensor) -> Tensor:
        """The more, the fewer classes have the term."""
        return _information(roots.square().sum(dim=1, keepdim=True), self._breadth, roots.shape[1])

    def ratio(self, roots: Tensor) -> Tensor:
        """How much commoner the term, or failing that an ancestor, is in the class than in all of them."""
        return _FLOOR + self.mean(roots * self.information(roots).exp())

    def log_ratio(self, roots: Tensor) -> Tensor:
        return self.ratio(roots).log() / 3

    def cosine(self, roots: Tensor, which: int) -> Tensor:
        """The term's part in the cosine with the profile, whose length is `which` of the state's sizes."""
        return 2 * self.summed(roots * self.information(roots)) / self._state["sizes"][which]

    @cached_property
    def denial(self) -> Tensor:
        """How firmly the class lacks the term, or one above it."""
        return self.highest(self.shares.denied).square() * (1 - self.shares.have[self.own])

    def further(self) -> list[Tensor]:
        """Measures that only training can weigh. Some are of the term alone, or of the class alone."""
        have, named, asked, lack, _ = self.shares
        either, information = mentioned(have.square(), asked.square()).sqrt(), self.information(have)
        return [
            *(each[self.own] for each in (have, named, asked)),
            *(self.highest(each * information) / 3 for each in (have, named)),  # Resnik's similarity, by frequency.
            self.highest(lack),
            self.log_ratio(either),
            self.cosine(either, 1),
            self._state["counts"].clamp(min=1).log()[None] / 2,
            self._state["sizes"][2].log1p()[None] - 2,
            self._state["sizes"][3].log1p()[None] / 2,
            information[self.own] / 3 - 1,
            -self._breadth[self.own].log() / 3 - 2.5,
        ]


def mentioned(have: sparse.csr_array | Tensor, asked: sparse.csr_array | Tensor) -> sparse.csr_array | Tensor:
    """How much a class's examples speak of a term, whether they have it or not."""
    return have + _ASKED * asked


def lengths(shares: sparse.csr_array, breadth: np.ndarray) -> np.ndarray:
    """Of each class's profile, with each term weighed by its information."""
    information = _information(torch.from_numpy(shares.sum(axis=0)), torch.from_numpy(breadth), shares.shape[0])
    return np.sqrt(shares @ information.numpy() + 1e-6)


def _information(totals: Tensor, breadth: Tensor, classes: int) -> Tensor:
    """Two imagined classes have a term as often as its breadth suggests, which is all there is to go by among few."""
    return (-((totals + breadth.sqrt()) / (classes + 2)).log() * (_NATS / math.log(classes + 2))).clamp(min=0)
