"""Sets of ontology terms, such as a patient's HPO phenotypes, as vectors."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import device_of
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.occlusion import Occlusion
from metamed.nn.fitted import Fitted
from metamed.nn.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.terms import Terms, TermsSchema
from tasksets.sheets.ontology import Ontology
from tasksets.sheets.terms import Signs

_ABNORMALITY = "HP:0000118"  # All of HPO's signs are below it.
_SPARE = 1024  # Indices that terms newer than the ontology are hashed to, so that equal ones still match.
_SKETCH = 512  # The length of the plain vectors.
# A prepared term is its index plus a multiple of `_MARK`: 0 if observed, 1 if excluded, 2 + a profile's percentage.
_MARK = 2**23


@dataclass(frozen=True)
class Vocabulary:
    """The terms that an encoder knows. `names`, `version`, `synonyms` and `retired` are those of its `Ontology`.

    Attributes:
        indices: The index of each id, from 1: first the live ids, and then the replaced ones.
        sketch: The length of the plain vectors, or 0 for the full width.
        annotations: The release of HPO's annotations, if the encoder was set up on those.
    """

    indices: dict[str, int] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    sketch: int = 0
    annotations: str = ""
    version: str = ""
    synonyms: dict[str, str] = field(default_factory=dict)
    retired: dict[str, list[str]] = field(default_factory=dict)


@register("terms")
class Phenotypes(Encoder, Fitted):
    """Encodes a set of terms as a vector with a number for each term of the ontology.

    An observed term also counts for its ancestors, less with each step up, and terms that are rare in training weigh
    more. Both rates are meta-learned. Replaced ids count as their successors.

    It saves the ontology's ids, names and ancestry, so prediction needs no OBO file. The vectors leave out
    excluded terms and frequencies, which `signs` gives.
    """

    kinds = ("terms",)
    estimates, keeps_inputs = True, False
    lr, inner_lr, steps = 3e-3, 0.3, 50
    metadata: Vocabulary = Vocabulary()
    ancestors: Tensor  # [terms, most ancestors], itself included; padded with 0. Index 0 is no term.
    distances: Tensor  # The steps up to each.
    rarity: Tensor  # Inverse document frequency.
    breadth: Tensor  # The share of all terms that are each one, or below it.
    ontology: Ontology  # Without the parents.

    def __init__(self) -> None:
        Fitted.__init__(self, "ancestors", "distances", "rarity")
        self.register_buffer("breadth", torch.empty(0), persistent=False)
        self.log_decay = nn.Parameter(torch.tensor(0.7).log())
        self.rarity_power = nn.Parameter(torch.tensor(0.5))

    def setup(self, cohort: Cohort) -> None:
        if self.metadata.names:
            return
        assert isinstance(cohort.source, Terms)
        if (ontology := cohort.source.ontology) is None or not ontology.parents:
            raise InputError("Terms need their ontology. Read the cohort with ontology=, an OBO file such as hp.obo.")
        indices = {term: index for index, term in enumerate(ontology.ids, start=1)}
        indices |= {old: indices[new] for old, new in ontology.aliases.items()}
        parents = ontology.parents + [[]] * _SPARE
        lines = [{}, *(_ancestry(term, parents) for term in range(len(parents)))]
        self.ancestors = _padded(lines).to(device_of(self))
        self.distances = _padded([line.values() for line in lines]).to(device_of(self), torch.uint8)
        self.rarity = (self.ancestors[:, 0] > 0).float()
        self.metadata = Vocabulary(
            indices,
            ontology.names,
            _SKETCH,
            cohort.source.release,
            ontology.version,
            ontology.synonyms,
            ontology.retired,
        )
        self._derive_ontology()

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        self._derive_ontology()

    def _derive_ontology(self) -> None:
        """Set `ontology` and `breadth`, which follow from the metadata and the buffers."""
        known, ids, names = self.metadata, list(self.metadata.indices), self.metadata.names
        aliases = {old: ids[known.indices[old] - 1] for old in ids[len(names) :]}
        live, not_signs = ids[: len(names)], []
        if root := known.indices.get(_ABNORMALITY):
            is_sign = (self.ancestors[1 : len(live) + 1] == root).any(dim=1).tolist()
            not_signs = [term for term, sign in zip(live, is_sign, strict=True) if not sign and term.startswith("HP:")]
        self.ontology = Ontology(live, names, [], aliases, known.version, known.synonyms, known.retired, not_signs)
        if isinstance(self.schema, TermsSchema):
            self.schema = replace(self.schema, ontology=self.ontology)
        self.breadth = self.ancestors.flatten().bincount().to(self.rarity) / len(names)

    @property
    def width(self) -> int:
        return len(self.rarity)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """A whole number for each of a sample's terms, `[n, most terms]`, padded with 0. `signs` reads them."""
        self.check_kind(cohort)
        assert isinstance(cohort.source, Terms)
        return _padded(list(map(self._codes, cohort.source.at(cohort.rows))))

    def _codes(self, signs: Signs) -> list[int]:
        observed = map(self.index_of, signs.observed)
        if signs.frequencies is None:
            marks = dict.fromkeys(map(self.index_of, signs.excluded), 1) | dict.fromkeys(observed, 0)
        else:
            marks = dict.fromkeys(map(self.index_of, signs.excluded), 2)
            marks |= {at: 2 + max(1, round(100 * each)) for at, each in zip(observed, signs.frequencies, strict=True)}
        return sorted(index + mark * _MARK for index, mark in marks.items())

    @staticmethod
    def signs(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each term of prepared inputs: its row, its index, its frequency, and whether that is a profile's.

        In a patient, the frequency is 1 or, for an excluded term, 0.
        """
        rows, columns = inputs.nonzero(as_tuple=True)
        codes = inputs[rows, columns].long()
        marks = codes // _MARK
        return rows, codes % _MARK, torch.where(marks < 2, 1 - marks, (marks - 2) / 100), marks >= 2

    @staticmethod
    def observed(inputs: Tensor) -> Tensor:
        """The indices of prepared inputs' observed terms, with 0 for the excluded ones."""
        marks = inputs // _MARK
        return inputs % _MARK * ((marks == 0) | (marks > 2))

    def lineage(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each of these terms and each ancestor: which term it belongs to, its index, and the steps up to it."""
        ancestors = self.ancestors[indices]
        owners, columns = ancestors.nonzero(as_tuple=True)
        return owners, ancestors[owners, columns].long(), self.distances[indices[owners], columns]

    def index_of(self, term: str) -> int:
        return self.metadata.indices.get(term) or len(self.metadata.names) + 1 + zlib.crc32(term.encode()) % _SPARE

    def name_of(self, term: str) -> str:
        """The term's name, or its id if the ontology lacks it."""
        return self.ontology.name_by_id.get(term, term)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        assert isinstance(sample.source, Terms)
        signs, codes = sample.source.items[sample.rows[0]], self.prepare(sample)[0]
        names = {self.index_of(term): self.name_of(term) for term in signs.observed}
        names |= {self.index_of(term): f"NOT {self.name_of(term)}" for term in signs.excluded}
        if not signs.observed:
            raise InputError("A patient with no observed term gets no diagnosis, so there is none to explain.")
        return Occlusion([names[code % _MARK] for code in codes.tolist()], lambda removed: codes * ~removed)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        width = max(first.shape[1], second.shape[1])
        return torch.cat([functional.pad(each, (0, width - each.shape[1])) for each in (first, second)])

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        rows, terms, _ = self._implied(inputs)
        counts = ((rows * self.width + terms).unique() % self.width).bincount(minlength=self.width)
        self.rarity = ((len(inputs) + 2) / (counts + 1)).log() * (self.ancestors[:, 0] > 0)

    def _implied(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each observed term of prepared inputs and each ancestor: its row, its index, and the steps up to it."""
        observed = self.observed(inputs)
        owners, terms, steps = self.lineage(observed[observed > 0].long())
        return observed.nonzero()[owners, 0], terms, steps

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        inputs = self.observed(inputs)
        if inputs.any() and (inputs[inputs > 0] > len(self.metadata.names)).all():
            example = next(iter(self.metadata.indices))
            raise InputError(f'None of the terms is in the model\'s ontology. Give their ids, such as "{example}".')

    def doubts(self, cohort: Cohort) -> list[str]:
        observed = self.observed(self.prepare(cohort))
        not_signs = observed.new_tensor([0, *map(self.index_of, self.ontology.not_signs)])
        has_sign = (~torch.isin(observed, not_signs) & (observed <= len(self.metadata.names))).any(dim=1)
        return ["" if known else "It has no observed sign that the ontology knows." for known in has_sign.tolist()]

    def forward(self, inputs: Tensor) -> Tensor:
        indices = self.observed(inputs)
        terms = self.ancestors[indices].flatten(1).long()
        weights = self._weights(terms, self.distances[indices].flatten(1)) * (terms > 0)
        return _scaled(weights.new_zeros(len(inputs), self.width).scatter_reduce(1, terms, weights, "amax"))

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        """The vectors folded to a few hundred numbers, so that those of thousands of diseases fit in memory."""
        if not (width := self.metadata.sketch):
            return self(inputs)
        rows, terms, steps = self._implied(inputs)
        folded = self.rarity.new_zeros(len(inputs) * width)
        folded = folded.scatter_reduce(0, rows * width + terms % width, self._weights(terms, steps), "amax")
        return _scaled(folded.view(len(inputs), width))

    def baseline_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs)

    def _weights(self, terms: Tensor, steps: Tensor) -> Tensor:
        return (self.log_decay * steps).exp() * self.rarity[terms].clamp(min=1e-6) ** self.rarity_power


def _scaled(vectors: Tensor) -> Tensor:
    return vectors * (LENGTH / vectors.norm(dim=1, keepdim=True).clamp(min=1e-6))


def _ancestry(term: int, parents: list[list[int]]) -> dict[int, int]:
    """The index of the term and of each ancestor, with the fewest steps up to it."""
    found: dict[int, int] = {}
    level, steps = {term}, 0
    while level:
        found |= dict.fromkeys(sorted(each + 1 for each in level), steps)
        level, steps = {up for each in level for up in parents[each] if up + 1 not in found}, steps + 1
    return found


def _padded(rows: Sequence[Collection[int]]) -> Tensor:
    lengths = np.array(list(map(len, rows)), int)
    padded = np.zeros((len(rows), lengths.max(initial=1)), np.int32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = list(chain.from_iterable(rows))
    return torch.from_numpy(padded)
