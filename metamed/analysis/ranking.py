"""A ranked differential for each input."""

from typing import NamedTuple

import torch
from torch import Tensor

from metamed.encoders import Phenotypes
from metamed.scorers import Scorer
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.terms import Terms


class Candidate(NamedTuple):
    """One line of a ranked differential. `terms` are the patient's that speak for it, the weightiest first."""

    label: str
    probability: float
    terms: tuple[str, ...] = ()


def ranked(scorer: Scorer, cohort: Cohort, probabilities: Tensor, top: int) -> list[list[Candidate]]:
    if top < 1:
        raise InputError(f"top={top} must be at least 1.")
    order = probabilities.sort(dim=1, descending=True, stable=True)
    lines = enumerate(zip(order.indices[:, :top], order.values[:, :top], strict=True))
    return [_candidates(scorer, cohort.take([row]), *line) for row, line in lines]


def _candidates(scorer: Scorer, sample: Cohort, places: Tensor, probabilities: Tensor) -> list[Candidate]:
    """A term speaks for a class if, by itself, it ranks that class in the top tenth and above the average."""
    encoder, terms = scorer.encoder, [tuple[str, ...]()] * len(places)
    if isinstance(encoder, Phenotypes) and isinstance(sample.source, Terms):
        observed = sample.source.terms[sample.rows[0]]
        singly = scorer(torch.tensor([[0], *([encoder.place(term)] for term in observed)]))
        gains = singly[1:] - singly[0]
        gains = gains - gains.mean(dim=1, keepdim=True)
        bar = gains.topk(max(1, gains.shape[1] // 10), dim=1).values[:, -1].clamp(min=1e-6)
        terms = [
            tuple(encoder.name_of(observed[i]) for i in gain.argsort(descending=True).tolist() if gain[i] >= bar[i])
            for gain in gains[:, places].T
        ]
    lines = zip(places.tolist(), probabilities.tolist(), terms, strict=True)
    return [Candidate(scorer.classes[place], probability, matching) for place, probability, matching in lines]
