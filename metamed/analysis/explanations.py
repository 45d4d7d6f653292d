"""Why a predictor answered as it did, and how far its own examples bear it out."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.core.algebra import cosines
from metamed.encoders import Phenotypes
from metamed.encoders.pictures.base import PictureEncoder
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.inputs.base import PictureSource, Rows
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.terms import Terms

if TYPE_CHECKING:
    from metamed.adaptation.predictor import Predictor


class Candidate(NamedTuple):
    """One line of a ranked differential. `terms` are the patient's that speak for it, the weightiest first."""

    label: str
    probability: float
    terms: tuple[str, ...] = ()


def ranked(predictor: "Predictor", cohort: Cohort, chances: Tensor, top: int) -> list[list[Candidate]]:
    if top < 1:
        raise InputError(f"top={top} must be at least 1.")
    order = chances.sort(dim=1, descending=True, stable=True)
    lines = enumerate(zip(order.indices[:, :top], order.values[:, :top], strict=True))
    return [_candidates(predictor, cohort.take([row]), *line) for row, line in lines]


def _candidates(predictor: "Predictor", sample: Cohort, places: Tensor, chances: Tensor) -> list[Candidate]:
    """A term speaks for a class if, by itself, it ranks that class in the top tenth and above the average."""
    encoder, terms = predictor.learner.encoder, [tuple[str, ...]()] * len(places)
    if isinstance(encoder, Phenotypes) and isinstance(sample.source, Terms):
        observed = sample.source.terms[sample.rows[0]]
        singly = predictor.score_prepared(torch.tensor([[0], *([encoder.place(term)] for term in observed)]))
        gains = singly[1:] - singly[0]
        gains = gains - gains.mean(dim=1, keepdim=True)
        bar = gains.topk(max(1, gains.shape[1] // 10), dim=1).values[:, -1].clamp(min=1e-6)
        terms = [
            tuple(encoder.name_of(observed[i]) for i in gain.argsort(descending=True).tolist() if gain[i] >= bar[i])
            for gain in gains[:, places].T
        ]
    lines = zip(places.tolist(), chances.tolist(), terms, strict=True)
    return [Candidate(predictor.classes[place], chance, matching) for place, chance, matching in lines]


def instance_scores(predictor: "Predictor", cohort: Cohort) -> list[NDArray[np.float64]]:
    if not isinstance(cohort.source, Bags):
        raise InputError("Instance scores are for predictors of bags. Read the examples with bag=.")
    rows, sizes = cohort.source.flat(cohort.rows)
    encoder, alone = predictor.learner.encoder, Bags(cohort.source.instances, list(rows[:, None]))
    encoder.preload(cohort)
    batches = np.array_split(np.arange(len(rows)), len(rows) // 256 + 1)
    scores = torch.cat([predictor.score_prepared(encoder.prepare(Cohort.bare(alone, batch))) for batch in batches])
    # A softmax ignores what the classes share, which would otherwise hide which instance speaks for which.
    scores = scores - scores.mean(dim=1, keepdim=True) * predictor.learner.target.exclusive
    return [part.double().numpy() for part in scores.split(sizes)]


@torch.no_grad()
def nearest(learner: Learner, inputs: Cohort, support: Cohort, count: int) -> pd.DataFrame:
    if not len(support) or not len(inputs) or count < 1:
        raise InputError("nearest needs inputs, a support cohort with examples, and a count of at least 1.")
    found = cosines(learner.embed(inputs), learner.embed(support)).cpu().topk(min(count, len(support)), dim=1)
    rows = found.indices.flatten().numpy()
    which = np.arange(len(inputs)).repeat(found.indices.shape[1])
    pairs = pd.DataFrame({"input": which, "row": rows, "similarity": found.values.flatten().numpy()})
    return pd.concat([pairs, support.take(rows).table.drop(columns=list(pairs), errors="ignore")], axis="columns")


@torch.no_grad()
def regions(predictor: "Predictor", cohort: Cohort, grid: int) -> NDArray[np.float32]:
    """Occlusion (Zeiler and Fergus, 2014), which asks nothing of the learner or the network."""
    encoder, maps = predictor.learner.encoder, np.zeros((len(cohort), max(grid, 0), max(grid, 0)), np.float32)
    if not isinstance(encoder, PictureEncoder) or not isinstance(cohort.source, PictureSource) or not encoder.size:
        raise InputError("Regions are for predictors of pictures. Use nearest to explain other predictions.")
    if not 2 <= grid <= encoder.size:
        raise InputError(f"grid={grid} must lie between 2 and the pictures' size, {encoder.size}.")
    edges = np.linspace(0, encoder.size, grid + 1).round().astype(int)
    for place, row in enumerate(cohort.rows):
        picture = encoder.preprocess(encoder.frames(cohort.source, row))
        if len(picture) != 1:
            raise InputError(f"Input {place} has {len(picture)} frames, and regions are for single pictures.")
        blanked = picture.repeat(grid * grid + 1, 1, 1, 1)
        for number, (top, left) in enumerate(product(range(grid), repeat=2), start=1):
            square = blanked[number, :, edges[top] : edges[top + 1], edges[left] : edges[left + 1]]
            square[:] = picture[0].flatten(1).median(dim=1).values[:, None, None]
        scores = predictor.score_prepared(torch.cat([encoder.stem(part).cpu() for part in blanked.split(16)]))
        lead = scores[:, predictor.chances(scores[:1]).argmax()] - scores.mean(dim=1)
        maps[place] = (lead[0] - lead[1:]).view(grid, grid).numpy()
    return maps


@dataclass(frozen=True)
class Review:
    """How well a support set predicts itself. It prints as a short report.

    Attributes:
        classes: By class: whether it is `known` from training, its `examples`, how many were `held_out`, how many
            of those were `right`.
        doubtful: Examples that the others give to another class with a probability above 0.7: each one's `row` among
            the labelled support examples, its `label`, what it `looks_like`, and that `probability`.
    """

    classes: pd.DataFrame
    doubtful: pd.DataFrame

    @classmethod
    def of(cls, predictor: "Predictor", rows: Rows, scores: Tensor) -> "Review":
        assert predictor.support is not None
        chances, guesses = (predictor.calibration.scale * scores).softmax(dim=1).max(dim=1)
        held = pd.DataFrame(
            {
                "row": rows - sum(example.description for example in predictor.support.examples),
                "label": [predictor.support.labels[row] for row in rows],
                "looks_like": [predictor.classes[guess] for guess in guesses.tolist()],
                "probability": chances.numpy(),
            }
        )
        right = (held.label == held.looks_like).groupby(held.label)
        known = predictor.learner.prior.classes if predictor.choices.keep_known else []
        classes = pd.DataFrame({"examples": pd.Series(predictor.shots), "held_out": right.size(), "right": right.sum()})
        classes = classes.fillna(0).astype(int).assign(known=classes.index.isin(known))
        doubtful = held[(held.label != held.looks_like) & (held.probability > 0.7)]
        return cls(classes, doubtful.sort_values("probability", ascending=False, ignore_index=True))

    def __str__(self) -> str:
        lines = []
        for name, row in self.classes[self.classes.examples > 0].iterrows():
            estimate = (
                f"{row.right} of {row.held_out} right when left out" if row.held_out else "too few patients to test"
            )
            origin = "known from training" if row.known else "new"
            lines.append(f"{name} ({origin}): {counted(row.examples, 'example')}; {estimate}")
        if len(unshown := self.classes.index[self.classes.examples == 0]):
            lines.append(f"Known from training, with no example here: {listed(unshown)}")
        return "\n".join(lines)
