"""A ranked differential for each input, with the signs for and against each line."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from metamed.analysis.arrays import Floats
from metamed.learners.terms.differential import MOST_PAIRS
from metamed.learners.terms.evidence import Evidence
from metamed.learners.terms.profiles import Profiles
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
Leaders = dict[int, Candidate]  # An input's likeliest lines, by the indices of their classes.
Patients = list[tuple[Signs, Leaders]]


def ranked(scorer: Scorer, cohort: Cohort, probabilities: Tensor, allowed: Tensor, top: int) -> list[Ranking]:
    """The `top` lines for each input. A class gets none if it is not `allowed`, or its probability is NaN."""
    check_count("top", top)
    rows = probabilities.where(allowed, torch.nan).numpy()
    rankings = [_leaders(scorer.classes, row, max(top, _LEADERS)) for row in rows]
    if isinstance(cohort.source, Terms):
        patients = [(cohort.source.items[row], each) for row, each in zip(cohort.rows, rankings, strict=True) if each]
        for start in range(0, len(patients), scorer.learner.batch_rows):
            some = patients[start : start + scorer.learner.batch_rows]
            _weigh_observed(scorer, some)
            if isinstance(scorer, DifferentialScorer):
                _compare_with_profiles(scorer, some)
    return [list(leaders.values())[:top] for leaders in rankings]


def ranking_columns(lines: Ranking) -> Values:
    """One input's ranking as cells of a sheet, by column."""
    cells: Values = {}
    for number, line in enumerate(lines, start=1):
        rank = f"rank {number}"
        cells |= {rank: line.label, f"{rank} probability": round(line.probability, 4)}
        cells |= {f"{rank} terms": "|".join(line.terms), f"{rank} against": "|".join(line.against)}
        cells[f"{rank} look for"] = line.look_for
    return cells


def _leaders(classes: list[str], probabilities: Floats, count: int) -> Leaders:
    """Tied classes stay in their order, as in `predict`."""
    indices = np.flatnonzero(probabilities >= np.sort(np.nan_to_num(probabilities))[-count:][0])
    order = indices[np.argsort(-probabilities[indices], kind="stable")]
    return {at: Candidate(classes[at], probabilities.item(at)) for at in order[:count]}


def _weigh_observed(scorer: Scorer, patients: Patients) -> None:
    """Give each line the patient's observed signs that speak for it, and those that speak against it."""
    encoder: Any = scorer.encoder  # One of ontology terms.
    indices = np.unique([encoder.index_of(term) for signs, _ in patients for term in signs.observed])
    parts = torch.from_numpy(indices).split(max(1, MOST_PAIRS // len(scorer.classes)))
    weights = torch.cat([_weights(scorer, part) for part in parts]).numpy()
    for signs, leaders in patients:
        names = list(map(encoder.name_of, signs.observed))
        rows = indices.searchsorted(list(map(encoder.index_of, signs.observed)))
        for at, line in leaders.items():
            leaders[at] = line._replace(terms=_strongest(names, weights[rows, at], _TELLING))
            leaders[at].against = _strongest(names, -weights[rows, at], _TELLING)


def _compare_with_profiles(scorer: DifferentialScorer, patients: Patients) -> None:
    """Give each line the excluded signs that its class's profile expects, and the sign to look for."""
    encoder = scorer.learner.encoder
    ancestors = encoder.ancestors.cpu().numpy()
    ids = encoder.ontology.ids
    leading = np.isin(range(len(scorer.classes)), [at for _, leaders in patients for at in leaders])
    profiles = Profiles.unpacked(scorer.profiles, torch.from_numpy(leading)).proportions
    for signs, leaders in patients:
        have, named = (each[list(leaders)].toarray() for each in (profiles.have, profiles.named))
        observed, excluded = (list(map(encoder.index_of, each)) for each in (signs.observed, signs.excluded))
        # What lies above an observed sign, or below an excluded one, is known already.
        terms = np.flatnonzero(named[:, : len(ids) + 1].any(axis=0))
        terms = terms[~np.isin(terms, ancestors[observed]) & ~np.isin(ancestors[terms], excluded).any(axis=1)]
        probabilities = np.array([line.probability for line in leaders.values()])
        worth = _information(have[:, terms], probabilities) * (named[:, terms] > 0)
        denials = [f"NOT {encoder.name_of(term)}" for term in signs.excluded]
        for line, expected, own in zip(leaders.values(), have[:, excluded], worth, strict=True):
            line.against += _strongest(denials, expected, _EXPECTED)
            if (own > 1e-6).any():
                line.look_for = encoder.ontology.described(ids[terms[own.argmax()] - 1])


def _information(proportions: Floats, probabilities: Floats) -> Floats:
    """How well each term tells some classes apart, `[classes, terms]`; 0 for a class in which it is not the commoner.

    `proportions [classes, terms]` of their patients have each term.
    """
    chances = probabilities / probabilities.sum()
    expected = chances @ proportions
    return (_entropy(expected) - chances @ _entropy(proportions)) * (proportions > expected)


def _strongest(names: list[str], weights: Floats, least: float) -> Texts:
    """The names that weigh more than `least`, the weightiest first."""
    return tuple(names[at] for at in np.argsort(-weights, kind="stable") if weights[at] > least)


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
