"""One class a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.targets.base import Labels, Model, Request, Target
from metamed.targets.calibration import Calibration, HeldOut, fitted_scale, tied
from metamed.targets.weights import balancing, shares_of
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.inputs.base import Rows

_MOST_COLUMNS = 20  # With more classes, a table lists only the predicted one's probability.
_MOST_POSSIBLE = 100  # A longer set is counted, as no cell could show it.
# Where no patient could test the probabilities, they count as one observation beside three even ones.
_UNTESTED = 3 / 4


def one_hot(labels: Labels, classes: Sequence[str]) -> Tensor:
    """`[n, classes]`."""
    return torch.zeros(len(labels), len(classes)).scatter_(1, _places(labels, classes)[:, None], 1.0)


def _places(labels: Labels, classes: Sequence[str]) -> Tensor:
    places = {name: place for place, name in enumerate(classes)}
    return torch.tensor([places[label] for label in labels], dtype=torch.long)


class Classes(Target):
    """`y` is one-hot, or holds a soft label's probabilities. Classes weigh equally, unless they are `as_given`."""

    name, keeps_known, sides = "class", False, 1
    offers = frozenset(
        {"predict", "predict_proba", "predict_set", "scores", "rank", "rules", "unusual", "nearest", "regions"}
        | {"review", "estimate_prevalence", "prevalence=", "unlabelled=", "descriptions="}
        | {"explain", "novelty", "drift", "worth", "export", "per_patient=", "sensitivity=", "threshold="}
    )

    @property
    def as_given(self) -> bool:
        """True for answers to questions. They weigh as often as they were given, or a rare one would rival "yes"."""
        return self.facts.get("as given", False)

    def outputs(self, labels: Labels) -> list[str]:
        return sorted(set(labels))

    def encode(self, labels: Labels, outputs: Sequence[str]) -> Tensor:
        return one_hot(labels, outputs)

    def encode_sparse(self, labels: Labels, outputs: Sequence[str]) -> Tensor:
        where, shape = torch.stack([torch.arange(len(labels)), _places(labels, outputs)]), (len(labels), len(outputs))
        return torch.sparse_coo_tensor(where, torch.ones(len(labels)), shape, check_invariants=True, is_coalesced=True)

    def strata(self, labels: Labels) -> Rows:
        return pd.factorize(np.array(labels, object))[0]

    def output_names(self, labels: Labels, known: Sequence[str], has_pool: bool) -> list[str]:
        classes = super().output_names(labels, known, has_pool)
        if len(classes) == 1 and has_pool:
            return [*classes, "other" if classes != ["other"] else "not other"]
        if len(classes) < 2:
            raise InputError(
                f"A predictor needs 2 classes, and the support set has {listed(classes) or 'none'}. Add examples of "
                "another class, such as healthy cases; give unlabelled=; or use keep_known=True with a trained learner."
            )
        return classes

    def prior_rows(self, rows: Cohort, fewest_patients: int) -> Cohort:
        patients = rows.column("patient").groupby(rows.column("label")).transform("nunique")
        if not len(rows := rows.take(patients >= fewest_patients)):
            raise InputError(f"No class has {fewest_patients} patients to learn from. Add patients, or use adapt.")
        return rows

    def link(self, logits: Tensor, shares: Tensor) -> Tensor:
        return (logits if self.as_given else logits + shares.log()).softmax(dim=1)

    def weights(self, y: Tensor) -> Tensor:
        return super().weights(y) if self.as_given else balancing(y)

    def least_squares_y(self, y: Tensor) -> Tensor:
        return 8 * y

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Class-balanced cross-entropy."""
        return -(self.weights(y) * (y * scores.log_softmax(dim=1)).sum(dim=1)).mean()

    def supervised_loss(self, scores: Tensor, y: Tensor, places: Tensor) -> Tensor:
        return self.loss(scores, y @ places)

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """Balanced accuracy, from 0 to 1."""
        return (self.weights(y) * (answers.argmax(dim=1) == y.argmax(dim=1))).mean()

    def fallback(self, answers: Callable[[int], tuple[Tensor, Tensor]], shots: int, patients: int) -> dict[str, Any]:
        return {"scales": [(k, fitted_scale(*answers(k), min(100, patients))) for k in sorted({1, shots})]}

    def calibrate(self, model: Model, held_out: Callable[[], HeldOut], facts: Mapping[str, Any]) -> Calibration:
        """One temperature, and the threshold of the sets."""
        held, expected = held_out(), model.scorer.expected_scale(facts)
        y, tested = held.y, held.y.any(dim=0) if held.testable is None else held.testable
        _, place, rows = np.unique(held.units, return_inverse=True, return_counts=True)
        # Scores of some classes alone would bend the scale towards being right about those.
        if tested.float().mean() > 0.5 and not tied(held.scores):
            found = Calibration(torch.tensor(fitted_scale(held.scores, y, len(rows), expected, self.weights(y))))
        else:
            found = Calibration(torch.tensor(expected)) if expected else Calibration(smoothing=torch.tensor(_UNTESTED))
        if not len(y):
            return found
        shares = y / torch.from_numpy(rows[place])[:, None]
        weights = (shares / shares.sum(dim=0).clamp(min=1e-12)).sum(dim=1)
        conformity = (found.logits(held.scores).softmax(dim=1) * y).sum(dim=1)
        return replace(found, conformity=conformity, weights=weights * len(rows) / weights.sum(), tested=tested)

    def prevalence(self, asked: Mapping[str, float], outputs: Sequence[str]) -> dict[str, float]:
        if self.as_given and asked:
            raise InputError("Answers to questions have no prevalence, since that depends on the question.")
        return {} if self.as_given else shares_of(asked, outputs)

    def centred(self, scores: Tensor) -> Tensor:
        return scores - scores.mean(dim=1, keepdim=True)

    def run(self, model: Model, cohort: Cohort) -> Tensor:
        """An input that holds nothing, such as a patient with no observed term, gets NaN."""
        blank = torch.from_numpy(cohort.source.blank(cohort.rows))
        return super().run(model, cohort).masked_fill(blank[:, None], torch.nan)

    def answer(self, model: Model, scores: Tensor) -> list[str | None]:
        best = (scores if model.options.prevalence is None else model.probabilities(scores)).argmax(dim=1)
        pairs = zip(best.tolist(), scores[:, 0].isnan().tolist(), strict=True)
        return [None if blank else model.classes[place] for place, blank in pairs]

    def sets(self, model: Model, scores: Tensor, coverage: float) -> list[list[str]]:
        """The classes to keep for each input, likeliest first (Sadinle et al., 2019; cross-conformal, Vovk, 2015)."""
        calibration = model.calibration
        even = calibration.logits(scores).softmax(dim=1)
        kept = (even >= calibration.threshold(coverage)) | ~calibration.tested | (even == even.amax(1, keepdim=True))
        order = model.probabilities(scores).argsort(dim=1, descending=True, stable=True)
        kept = kept.scatter(1, order[:, :1], True).gather(1, order)
        return [[model.classes[at] for at in places[keep].tolist()] for places, keep in zip(order, kept, strict=True)]

    def columns(self, model: Model, cohort: Cohort, scores: Tensor, request: Request) -> pd.DataFrame:
        answers, probabilities, count = self.answer(model, scores), model.probabilities(scores), len(model.classes)
        sets = self.sets(model, scores.nan_to_num(), request.coverage)
        columns = {
            "prediction": answers,
            "probability": probabilities.amax(dim=1).numpy(),
            "unusual": model.unusual(cohort),
            "possible": [_cell(each, count) for each in sets],
        }
        if model.prevalence:
            columns["assumed prevalence"] = [model.prevalence.get(name or "") for name in answers]
        if count <= _MOST_COLUMNS:
            columns |= {f"p({name})": each for name, each in zip(model.classes, probabilities.T.numpy(), strict=True)}
        return pd.DataFrame(columns).round(4)

    def assumption(self, model: Model) -> str:
        even = model.prevalence and model.options.prevalence is None
        return "Probabilities assume that all classes are equally common." if even else super().assumption(model)


def _cell(possible: Sequence[str], classes: int) -> str:
    if len(possible) == classes > _MOST_COLUMNS:
        return "(any class)"
    return "|".join(possible) if len(possible) <= _MOST_POSSIBLE else f"({len(possible):,} classes)"
