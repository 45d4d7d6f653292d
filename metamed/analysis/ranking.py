"""A ranked differential for each input, with the signs for and against each line."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from metamed.analysis.arrays import Floats
from metamed.encoders import Phenotypes
from metamed.learners.terms.differential import MOST_PAIRS
from metamed.learners.terms.evidence import Evidence
from metamed.learners.terms.profiles import Profiles, Proportions
from metamed.scorers import Scorer
from metamed.scorers.differential import DifferentialScorer
from metamed.scorers.options import check_count
from metamed.storage import Values
from tasksets.cohort import Cohort
from tasksets.inputs.terms import Terms
from tasksets.sheets.terms import Signs

_TELLING = math.log(1.25)  # A sign speaks for or against a class if it is this much more or less likely there.
_EXPECTED = 0.3  # An excluded sign speaks against a class that shows it this often.
_LEADERS = 10  # The next sign is to tell so many apart.
Texts = tuple[str, ...]


class _Line(NamedTuple):
    label: str
    probability: float
    terms: Texts = ()


class Candidate(_Line):
    """One line of a ranked differential. It unpacks as `label, probability, terms`.

    Attributes:
        terms: The patient's signs that speak for it, the weightiest first.
        against: Those that speak against it: signs that it does not explain, then "NOT" the ones that it expects.
        look_for: The sign of it that would best tell it from the other leaders, or "" if there is none.
    """

    against: Texts = ()
    look_for: str = ""

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, against={self.against!r}, look_for={self.look_for!r})"


Ranking = list[Candidate]


def ranked(scorer: Scorer, cohort: Cohort, probabilities: Tensor, allowed: Tensor, top: int) -> list[Ranking]:
    """The `top` lines for each input. A class gets none if it is not `allowed`, or its probability is NaN."""
    check_count("top", top)
    leaders = [_leaders(row, max(top, _LEADERS)) for row in probabilities.where(allowed, torch.nan).numpy()]
    rankings = [[Candidate(scorer.classes[at], chance) for at, chance in each.items()] for each in leaders]
    if isinstance(cohort.source, Terms):
        answered = np.flatnonzero(list(map(len, leaders)))
        for start in range(0, len(answered), scorer.learner.batch_rows):
            rows = answered[start : start + scorer.learner.batch_rows]
            signs = cohort.source.at(cohort.rows[rows])
            reasons = _Reasons(scorer, signs, [at for row in rows for at in leaders[row]])
            for row, own in zip(rows, signs, strict=True):
                rankings[row] = reasons.added_to(rankings[row], own, list(leaders[row]))
    return [lines[:top] for lines in rankings]


def ranking_columns(lines: Ranking) -> Values:
    """One input's ranking as cells of a sheet, by column."""
    cells: Values = {}
    for number, line in enumerate(lines, start=1):
        rank = f"rank {number}"
        cells |= {rank: line.label, f"{rank} probability": round(line.probability, 4)}
        cells |= {f"{rank} terms": "|".join(line.terms), f"{rank} against": "|".join(line.against)}
        cells[f"{rank} look for"] = line.look_for
    return cells


def _leaders(probabilities: Floats, count: int) -> dict[int, float]:
    """By index, the probabilities of the likeliest classes. Tied ones stay in their order, as in `predict`."""
    indices = np.flatnonzero(probabilities >= np.sort(np.nan_to_num(probabilities))[-count:][0])
    return {at: probabilities.item(at) for at in _strongest(indices, probabilities[indices], -1)[:count]}


class _Reasons:
    """What the `signs` of some patients say of their leading classes, which have the indices `leaders`."""

    def __init__(self, scorer: Scorer, signs: list[Signs], leaders: list[int]) -> None:
        assert isinstance(scorer.encoder, Phenotypes)
        self.encoder = scorer.encoder
        self.indices = np.unique([self.encoder.index_of(term) for each in signs for term in each.observed])
        parts = torch.from_numpy(self.indices).split(max(1, MOST_PAIRS // len(scorer.classes)))
        self.weights = torch.cat([_weights(scorer, part) for part in parts]).numpy()
        self.proportions: Proportions | None = None
        if isinstance(scorer, DifferentialScorer):
            some = torch.from_numpy(np.isin(range(len(scorer.classes)), leaders))
            self.proportions = Profiles.unpacked(scorer.profiles, some).proportions
            self.ancestors = self.encoder.ancestors.cpu().numpy()

    def added_to(self, bare: Ranking, signs: Signs, leaders: list[int]) -> Ranking:
        """One patient's lines with their terms, against and look_for."""
        encoder = self.encoder
        observed, excluded = (np.array(list(map(encoder.index_of, each)), int) for each in signs[:2])
        names = np.array(list(map(encoder.name_of, signs.observed)), object)
        lines = []
        for line, weights in zip(
            bare, self.weights[np.ix_(self.indices.searchsorted(observed), leaders)].T, strict=True
        ):
            lines.append(line._replace(terms=_strongest(names, weights, _TELLING)))
            lines[-1].against = _strongest(names, -weights, _TELLING)
        if self.proportions is None:
            return lines

        named = self.proportions.named[leaders].toarray()
        have = self.proportions.have[leaders].toarray()
        # What lies above an observed sign, or below an excluded one, is known already.
        terms = np.flatnonzero(named[:, : len(encoder.ontology.ids) + 1].any(axis=0))
        terms = terms[~np.isin(terms, self.ancestors[observed]) & ~np.isin(self.ancestors[terms], excluded).any(axis=1)]
        worth = _information(have[:, terms], np.array([line.probability for line in lines])) * (named[:, terms] > 0)
        denials = np.array([f"NOT {encoder.name_of(term)}" for term in signs.excluded], object)
        for line, expected, own in zip(lines, have[:, excluded], worth, strict=True):
            line.against += _strongest(denials, expected, _EXPECTED)
            if best := _strongest(terms, own, 1e-6):
                line.look_for = encoder.ontology.described(encoder.ontology.ids[best[0] - 1])
        return lines


def _information(proportions: Floats, probabilities: Floats) -> Floats:
    """How well each term tells some classes apart, `[classes, terms]`; 0 for a class in which it is not the commoner.

    `proportions [classes, terms]` of their patients have each term.
    """
    chances = probabilities / probabilities.sum()
    expected = chances @ proportions
    return (_entropy(expected) - chances @ _entropy(proportions)) * (proportions > expected)


def _strongest(items: np.ndarray, weights: Floats, least: float) -> tuple[Any, ...]:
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


def _entropy(proportions: Floats) -> Floats:
    proportions = proportions.clip(0, 1)
    return scipy.special.entr(proportions) + scipy.special.entr(1 - proportions)
