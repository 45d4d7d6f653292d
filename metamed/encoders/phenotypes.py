"""Sets of ontology terms, such as a patient's HPO phenotypes, as vectors."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import Fitted, device_of
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.terms import Terms

_SPARE = 1024  # Places that terms newer than the ontology are hashed to, so that equal ones still match.


@register("terms")
class Phenotypes(Encoder, Fitted):
    """A place per term of the ontology. An observed term also counts for its ancestors, less with each step up, and
    terms that are rare in training weigh more. Both rates are meta-learned. Replaced ids count as their successors.

    It saves the ontology's ids, names and ancestry, so prediction needs no OBO file.
    """

    kinds = ("terms",)
    estimates, keeps_inputs = True, False
    lr, inner_lr, steps = 3e-3, 0.3, 50
    ancestors: Tensor  # [terms, most ancestors], itself included; padded with 0. Place 0 is no term.
    distances: Tensor  # The steps up to each.
    rarity: Tensor  # Inverse document frequency.

    def __init__(self) -> None:
        Fitted.__init__(self, "ancestors", "distances", "rarity")
        self.log_decay = nn.Parameter(torch.tensor(0.7).log())
        self.rarity_power = nn.Parameter(torch.tensor(0.5))

    def setup(self, cohort: Cohort) -> None:
        if self.facts:
            return
        assert isinstance(cohort.source, Terms)
        if (ontology := cohort.source.ontology) is None:
            raise InputError("Terms need their ontology. Read the cohort with ontology=, an OBO file such as hp.obo.")
        places = {term: place for place, term in enumerate(ontology.ids, start=1)}
        places |= {old: places[new] for old, new in ontology.aliases.items()}
        self.facts = {"places": places, "names": ontology.names}
        lines = [{}, *(_ancestry(term, ontology.parents) for term in range(len(ontology.ids)))]
        lines += [{place: 0} for place in range(len(lines), len(lines) + _SPARE)]
        self.ancestors = _padded([list(line) for line in lines]).to(device_of(self))
        self.distances = _padded([list(line.values()) for line in lines]).to(device_of(self), torch.uint8)
        self.rarity = (self.ancestors[:, 0] > 0).float()

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The places of each sample's terms, `[n, most terms]`, padded with 0."""
        self.check_kind(cohort)
        assert isinstance(cohort.source, Terms)
        return _padded([sorted(set(map(self.place, cohort.source.terms[row]))) for row in cohort.rows])

    def place(self, term: str) -> int:
        return self.facts["places"].get(term) or len(self.facts["names"]) + 1 + zlib.crc32(term.encode()) % _SPARE

    def name_of(self, term: str) -> str:
        """The term's name, or its id if the ontology lacks it."""
        return self.facts["names"][self.place(term) - 1] if term in self.facts["places"] else term

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        width = max(first.shape[1], second.shape[1])
        return torch.cat([functional.pad(each, (0, width - each.shape[1])) for each in (first, second)])

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        counts = torch.cat([self.ancestors[row[row > 0]].unique() for row in inputs]).bincount(
            minlength=len(self.rarity)
        )
        rarity = ((len(inputs) + 2) / (counts + 1)).log()
        self.rarity = rarity * (self.ancestors[:, 0] > 0)

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        if inputs.any() and (inputs[inputs > 0] > len(self.facts["names"])).all():
            example = next(iter(self.facts["places"]))
            raise InputError(f'None of the terms is in the model\'s ontology. Give their ids, such as "{example}".')

    def out_of_range(self, inputs: Tensor) -> Tensor:
        """True for a patient with no observed term that the ontology has."""
        return ~((inputs > 0) & (inputs <= len(self.facts["names"]))).any(dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        terms = self.ancestors[inputs].flatten(1).long()
        rarity = self.rarity[terms]
        weights = (self.log_decay * self.distances[inputs].flatten(1)).exp() * rarity.clamp(
            min=1e-6
        ) ** self.rarity_power
        vectors = weights.new_zeros(len(inputs), len(self.rarity)).scatter_reduce(
            1, terms, weights * (terms > 0), "amax"
        )
        return vectors * (LENGTH / vectors.norm(dim=1, keepdim=True).clamp(min=1e-6))


def _ancestry(term: int, parents: list[list[int]]) -> dict[int, int]:
    """The place of the term and of each ancestor, with the fewest steps up to it."""
    found: dict[int, int] = {}
    level, steps = {term}, 0
    while level:
        found |= dict.fromkeys(sorted(each + 1 for each in level), steps)
        level, steps = {up for each in level for up in parents[each] if up + 1 not in found}, steps + 1
    return found


def _padded(rows: list[list[int]]) -> Tensor:
    width = max(1, *map(len, rows))
    return torch.tensor([row + [0] * (width - len(row)) for row in rows], dtype=torch.int32)
