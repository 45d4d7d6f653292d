"""Telling an input of a class that the predictor never saw."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from metamed.nn.functional import class_means
from metamed.scorers import Scorer
from metamed.scorers.support import Support
from metamed.targets.calibration import HeldOut, conformal_quantile, patient_weights
from metamed.targets.weights import balancing
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows

_FEWEST_PATIENTS = 8
_MOST_CLASSES = 64
_MOST_ROWS = 2000


class OpenSet(NamedTuple):
    """Scores an input by how little it is like any one class.

    A classifier only compares its classes, and cannot say "none". A ridge regression onto them with no intercept can:
    it gives 0 for all to an input that shares nothing with the examples. Its best fit is multiplied by that of one with
    an intercept, which is low for an input between classes. Where some classes have no examples, or there are very
    many, the novelty is minus the classifier's highest score (Vaze et al., 2022).

    Attributes:
        weight, bias: Of the two regressions, `[2, d, classes]` and `[2, 1, classes]`; or empty.
        reach: The mean squared length of the classes' means. An input far longer than that is novel too.
        held: For each held-out example, its novelty and its weight within its patient, `[n, 2]`.
    """

    weight: Tensor = torch.empty(0)
    bias: Tensor = torch.empty(0)
    reach: Tensor = torch.ones(())
    held: Tensor = torch.empty(0, 2)

    @classmethod
    def of(cls, scorer: Scorer, support: Support, held_out: Callable[[], HeldOut]) -> "OpenSet":
        if len(scorer.classes) > _MOST_CLASSES:
            return cls(held=_with_weights(_of_scores(scorer, (folds := held_out()).scores), folds.units))
        prior = scorer.learner.prior
        turns = pd.Series(support.labels).groupby(support.labels).cumcount()
        support = support.take(np.sort(turns.nsmallest(_MOST_ROWS).index))
        vectors = scorer.vectors(support.inputs)
        y = support.y(scorer.target, scorer.classes).double()
        gram = (vectors @ vectors.T).double()
        lengths = gram.diagonal()
        reach = class_means(vectors, y.to(vectors)).square().sum(dim=1).mean() + 1e-12
        # A large constant in the kernel is a free intercept.
        length = lengths.mean()
        constants = torch.tensor([0, 1000]).view(2, 1, 1) * length
        penalties = torch.stack([0.3 * length, 0.5 * (length - gram.mean()).abs()]) + 1e-6 * length + 1e-12
        # Each other training class's mean joins the first regression, as one example of none of these classes.
        others = [index for index, name in enumerate(prior.classes) if name not in scorer.classes]
        if others := others[:_MOST_CLASSES]:
            vectors = torch.cat([vectors, prior.means[others].to(vectors)])
            gram = (vectors @ vectors.T).double()
        weights = torch.cat([balancing(y).expand(2, -1), y.new_tensor([[1.0], [1e-9]]).expand(2, len(others))], dim=1)
        y = functional.pad(y, (0, 0, 0, len(others)))
        inverse = torch.linalg.inv(gram + constants + torch.diag_embed(penalties[:, None] / weights))
        duals = inverse @ y
        fits = y.repeat(2, 1, 1)
        units = support.likely_units(scorer.learner)
        for unit in set(units):  # Each patient left out, in closed form.
            rows = np.flatnonzero(units == unit)
            fits[:, rows] -= torch.linalg.solve(inverse[:, rows][:, :, rows], duals[:, rows])
        has_others = pd.Series(units).groupby(support.labels).transform("nunique").to_numpy() > 1
        rows = support.patient_rows[has_others[support.patient_rows]]
        held = _with_weights(_of_fits(fits[:, : len(units)], lengths / reach)[rows], units[rows])
        bias = constants * duals.sum(dim=1, keepdim=True)
        return cls((vectors.T.double() @ duals).to(vectors), bias.to(vectors), reach, held)

    def novelty(self, scorer: Scorer, inputs: Tensor, vectors: Tensor | None = None) -> Tensor:
        """Of prepared inputs on the learner's device, `[n]` on the CPU. `vectors` are the encoder's, if at hand."""
        if not self.weight.numel():
            return _of_scores(scorer, scorer(inputs))
        vectors = (scorer.encoder(inputs) if vectors is None else vectors).cpu()
        return _of_fits(vectors @ self.weight + self.bias, vectors.square().sum(dim=1) / self.reach)

    def limit(self, false_alarms: float) -> float:
        """The novelty that this proportion of the known classes' new inputs will pass; infinite with too few patients.

        It is the conformal quantile where there are patients enough, and else Student's prediction bound.
        """
        if not 0 <= false_alarms < 1:
            raise InputError(f"false_alarms={false_alarms} must lie between 0 and 1, such as 0.05.")
        values, weights = self.held.T
        if (patients := weights.sum().item()) < _FEWEST_PATIENTS - 1e-6 or not false_alarms:
            return np.inf
        if (quantile := -conformal_quantile(-values, weights, 1 - false_alarms)) < np.inf:
            return quantile
        mean = weights @ values / patients
        variance = weights @ (values - mean).square() / (patients - 1)
        bound = mean + scipy.special.stdtrit(patients - 1, 1 - false_alarms) * (variance + variance / patients).sqrt()
        return max(bound.item(), values.max().item())


def _of_fits(fits: Tensor, lengths: Tensor) -> Tensor:
    likeness, lead = fits.amax(dim=2)
    return lengths / 2 - likeness * lead.clamp(max=1)


def _of_scores(scorer: Scorer, scores: Tensor) -> Tensor:
    return -scorer.target.centred(scores).amax(dim=1)


def _with_weights(values: Tensor, units: Rows) -> Tensor:
    return torch.stack([values.double(), patient_weights(units)], dim=1)
