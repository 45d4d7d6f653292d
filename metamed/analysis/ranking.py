"""A ranked differential for each input, with the signs for and against each line."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from metamed.encoders import Phenotypes
from metamed.learners.terms.differential import MOST_PAIRS
from metamed.learners.terms.evidence import Evidence
from metamed.learners.terms.profiles import Profiles, Proportions
from metamed.scorers import Scorer
from metamed.scorers.differential import DifferentialScorer
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.terms import Terms
from tasksets.sheets.terms import Signs

_TELLING = math.log(1.25)  # A sign speaks for or against a class if it is this much more or less likely there.
_EXPECTED = 0.3  # An excluded sign speaks against a class that shows it this often.
_LEADERS = 10  # The next sign is to tell so many apart.


class _Line(NamedTuple):
    label: str
    probability: float
    terms: tuple[str, ...]


class Candidate(_Line):
    """One line of a ranked differential. It unpacks as `label, probability, terms`.

    Attributes:
        terms: The patient's signs that speak for it, the weightiest first.
        against: Those that speak against it: signs that it does not explain, then "NOT" the ones that it expects.
        look_for: The sign of it that would best tell it from the other leaders, or "" if there is none.
    """

    against: tuple[str, ...]
    look_for: str

    def __new__(
        cls,
        label: str,
        probability: float,
        terms: tuple[str, ...] = (),
        against: tuple[str, ...] = (),
        look_for: str = "",
    ) -> Self:
        line = super().__new__(cls, label, probability, terms)
        line.against, line.look_for = against, look_for
        return line

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, against={self.against!r}, look_for={self.look_for!r})"


def ranked(scorer: Scorer, cohort: Cohort, probabilities: Tensor, top: int) -> list[list[Candidate]]:
    """The `top` lines for each input. A class whose probability is NaN gets none."""
    if top < 1:
        raise InputError(f"top={top} must be at least 1.")
    leaders = [_leaders(row, max(top, _LEADERS)) for row in probabilities.numpy()]
    rankings: list[list[Candidate]] = [[] for _ in leaders]
    answered, step = np.flatnonzero(list(map(len, leaders))), scorer.learner.batch_rows
    for rows in (answered[start : start + step] for start in range(0, len(answered), step)):
        own = [leaders[row] for row in rows]
        reasons = _Reasons(scorer, cohort.take(rows), own) if isinstance(cohort.source, Terms) else None
        for number, row in enumerate(rows):
            chances = probabilities[row].numpy()[leaders[row]]
            further = reasons.of(number, leaders[row], chances) if reasons else [()] * top
            lines = zip(leaders[row][:top], chances.tolist(), further, strict=False)
            rankings[row] = [Candidate(scorer.classes[index], chance, *why) for index, chance, why in lines]
    return rankings


def ranking_columns(lines: Iterable[Candidate]) -> dict[str, Any]:
    """One input's ranking as cells of a sheet, by column."""
    cells: dict[str, Any] = {}
    for number, line in enumerate(lines, start=1):
        cells |= {f"rank {number}": line.label, f"rank {number} probability": round(line.probability, 4)}
        reasons = {"terms": "|".join(line.terms), "against": "|".join(line.against), "look for": line.look_for}
        cells |= {f"rank {number} {name}": text for name, text in reasons.items()}
    return cells


def _leaders(probabilities: np.ndarray, count: int) -> np.ndarray:
    """Tied classes stay in their order, as in `predict`."""
    indices = np.flatnonzero(probabilities >= np.sort(np.nan_to_num(probabilities))[-count:][0])
    return indices[np.argsort(-probabilities[indices], kind="stable")[:count]]


class _Reasons:
    """What the signs of some patients say of their leading classes."""

    def __init__(self, scorer: Scorer, patients: Cohort, leaders: list[np.ndarray]) -> None:
        assert isinstance(scorer.encoder, Phenotypes) and isinstance(patients.source, Terms)
        self.encoder, self.signs = scorer.encoder, [patients.source.signs[row] for row in patients.rows]
        self.indices = np.unique([self.encoder.index_of(term) for each in self.signs for term in each.observed])
        parts = torch.from_numpy(self.indices).split(max(1, MOST_PAIRS // len(scorer.classes)))
        self.weights = torch.cat([_weights(scorer, part) for part in parts]).numpy()
        self.proportions: Proportions | None = None
        if isinstance(scorer, DifferentialScorer):
            some = torch.from_numpy(np.isin(np.arange(len(scorer.classes)), np.concatenate(leaders)))
            self.proportions = Profiles.unpacked(scorer.profiles, some).proportions
            self.ancestors = self.encoder.ancestors.cpu().numpy()

    def of(self, patient: int, leaders: np.ndarray, probabilities: np.ndarray) -> list[tuple[Any, ...]]:
        """For each of the `leaders`, the `Candidate`'s terms, against and look_for."""
        signs, encoder = self.signs[patient], self.encoder
        names = np.array([encoder.name_of(term) for term in signs.observed], object)
        weights = self.weights[
            self.indices.searchsorted(list(map(encoder.index_of, signs.observed)))[:, None], leaders
        ].T
        missing, wanted = self._from_profiles(signs, leaders, probabilities)
        return [
            (_strongest(names, own, _TELLING), _strongest(names, -own, _TELLING) + absent, sign)
            for own, absent, sign in zip(weights, missing, wanted, strict=True)
        ]

    def _from_profiles(
        self, signs: Signs, leaders: np.ndarray, probabilities: np.ndarray
    ) -> tuple[list[tuple[str, ...]], list[str]]:
        """For each leader, the excluded signs that it expects, and the sign to look for."""
        if self.proportions is None:
            return [()] * len(leaders), [""] * len(leaders)
        encoder, ancestors = self.encoder, self.ancestors
        named, have = (each[leaders].toarray() for each in (self.proportions.named, self.proportions.have))
        observed, excluded = (np.array(list(map(encoder.index_of, each)), int) for each in signs[:2])
        names = np.array([f"NOT {encoder.name_of(term)}" for term in signs.excluded], object)
        missing = [_strongest(names, own, _EXPECTED) for own in have[:, excluded]]

        # What lies above an observed sign, or below an excluded one, is known already.
        terms = np.flatnonzero(named[:, : len(encoder.ontology.ids) + 1].any(axis=0))
        terms = terms[~np.isin(terms, ancestors[observed]) & ~np.isin(ancestors[terms], excluded).any(axis=1)]
        shares, chances = have[:, terms], probabilities / probabilities.sum()
        expected = chances @ shares
        information = _entropy(expected) - chances @ _entropy(shares)
        best = (_strongest(terms, own, 1e-6)[:1] for own in information * (shares > expected) * (named[:, terms] > 0))
        return missing, [encoder.ontology.described(encoder.ontology.ids[at[0] - 1]) if at else "" for at in best]


def _strongest(items: np.ndarray, weights: np.ndarray, least: float) -> tuple[Any, ...]:
    """The items that weigh more than `least`, the weightiest first."""
    order = np.argsort(-weights, kind="stable")
    return tuple(items[order[weights[order] > least]].tolist())


@torch.no_grad()
def _weights(scorer: Scorer, indices: Tensor) -> Tensor:
    """The log of how much likelier each term is in each class than in the average one, `[terms, classes]`."""
    if isinstance(scorer, DifferentialScorer):
        evidence = Evidence(scorer.learner.encoder, scorer.profiles, scorer.learner.to_device(indices))
        ratios = evidence.ratio(evidence.have)
        logs = (ratios / ratios.mean(dim=1, keepdim=True)).log()
        return logs.where(evidence.denial() < 0.5, logs.clamp(max=0) - 1).cpu()
    singly = scorer(torch.cat([indices.new_zeros(1), indices])[:, None])
    return (singly[1:] - singly[0]).log_softmax(dim=1) + math.log(len(scorer.classes))


def _entropy(shares: np.ndarray) -> np.ndarray:
    return scipy.special.entr(shares.clip(0, 1)) + scipy.special.entr(1 - shares.clip(0, 1))
