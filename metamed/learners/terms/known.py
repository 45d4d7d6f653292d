"""The training classes' profiles, which tell what else a new class may show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from metamed.learners.terms.evidence import Evidence
from metamed.learners.terms.profiles import PACKED, Lookup, Profiles, mentioned
from metamed.nn.fitted import Fitted

_NEIGHBOURS = 48


@dataclass(frozen=True)
class ClassNames:
    """The names of the training classes, in the order of their profiles."""

    classes: list[str] = field(default_factory=list)


class KnownClasses(Fitted):
    """The training classes' profiles. Those most like a new class suggest the signs that its few patients lack."""

    metadata: ClassNames = ClassNames()
    rarity: Tensor  # [terms]
    lengths: Tensor  # [classes]

    def __init__(self) -> None:
        super().__init__(*PACKED, "rarity", "lengths")

    @property
    def names(self) -> list[str]:
        return self.metadata.classes

    @property
    def packed(self) -> dict[str, Tensor]:
        return {name: self.get_buffer(name) for name in PACKED}

    def fit(self, profiles: Profiles, names: Sequence[str], to_device: Callable[[Tensor], Tensor]) -> None:
        rarity = np.log((len(names) + 1) / (profiles.proportions.have.sum(axis=0) + 0.5))
        lengths = np.sqrt(mentioned(profiles.proportions.have, profiles.proportions.asked) @ rarity + 1e-9)
        values = profiles.packed() | {"rarity": torch.from_numpy(rarity), "lengths": torch.from_numpy(lengths)}
        self._buffers.update({name: to_device(each) for name, each in values.items()})
        self.metadata = ClassNames(list(names))

    def neighbours(self, proportions: sparse.csr_array, others: np.ndarray) -> dict[str, Tensor]:
        """For classes with these `mentioned` proportions, the nearest of the `others` and their weights."""
        if not self.names:
            return {}
        terms, usable = np.unique(proportions.indices), torch.from_numpy(others)
        indices = torch.from_numpy(terms).long().to(self.rarity.device)
        weighted = proportions[:, terms].sqrt() * self.rarity[indices].cpu().numpy()
        cosines = torch.from_numpy(weighted.tocsr() @ Lookup(self.packed, indices).mentioned().cpu().numpy())
        cosines /= self.lengths.cpu()  # A class's own length cancels out of its weights.
        weights, nearest = (cosines**3 * usable).topk(min(_NEIGHBOURS, len(self.names)), dim=1)
        return {"others": usable, "nearest": nearest.int(), "nearness": functional.normalize(weights, p=1, dim=1)}

    def features(self, state: Mapping[str, Tensor], evidence: Evidence) -> list[Tensor]:
        """How much commoner each term is among a class's neighbours than among all; and how rare it is among all."""
        have = Lookup(self.packed, evidence.indices).roots("have").square() * state["others"]
        totals, count = have.sum(dim=1, keepdim=True), state["others"].sum()
        near = functional.embedding_bag(
            state["nearest"], have.T.contiguous(), mode="sum", per_sample_weights=state["nearness"]
        )
        ratios = (near.T + 0.01) / (totals / count.clamp(min=1) + 0.01)
        rarity = ((count + 1) / (totals[evidence.own] + 0.3)).log()
        return [evidence.mean(ratios.log().contiguous()), rarity / 3 - 1.5]
