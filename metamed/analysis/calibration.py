"""Fitting a `Calibration` to held-out scores, for each type of label."""

from collections.abc import Sequence
from operator import itemgetter

import torch
from torch import Tensor

from metamed.targets.base import Fields
from metamed.targets.calibration import Calibration, HeldOut, fitted_scale, patient_weights, tied
from metamed.targets.findings import borders
from metamed.targets.weights import balancing

# Where no patient could test the probabilities, they count as one observation beside three even ones.
_UNTESTED = 3 / 4
_ENOUGH = 19  # Held-out patients, for a 95% interval.
_ROUNDS = 6


def of_classes(held: HeldOut, weights: Tensor, expected: float | None) -> Calibration:
    """One temperature for all classes. `expected` is the scale that suited training's validation episodes."""
    # Scores of some classes alone would bend the scale towards being right about those.
    if (held.patients > 0).float().mean() > 0.5 and not tied(held.scores):
        return Calibration(torch.tensor(fitted_scale(held.scores, held.y, held.patient_count, expected, weights)))
    return Calibration(torch.tensor(expected)) if expected else Calibration(smoothing=torch.tensor(_UNTESTED))


def with_sets(calibration: Calibration, held: HeldOut) -> Calibration:
    """The calibration with what prediction sets need (Sadinle et al., 2019; cross-conformal, Vovk, 2015)."""
    return calibration._replace(
        conformity=(calibration.logits(held.scores).softmax(dim=1) * held.y).sum(dim=1),
        weights=patient_weights(held.units),
        sizes=held.patients[held.y.argmax(dim=1)],
        class_sizes=held.patients,
    )


def scale_and_shift(scores: Tensor, y: Tensor, patients: int) -> tuple[Tensor, Tensor]:
    """A temperature, and a shift `[classes]` that removes the scores' bias. Every class must occur in `y`.

    This is Platt's scaling for equally common classes. The two are fitted in turn, the shift by iterative scaling.
    """
    scores = scores.double()
    weights = balancing(y).double() / len(y)
    shift = weights @ scores
    for _ in range(_ROUNDS):
        scale = fitted_scale(scores - shift, y, patients)
        for _ in range(_ROUNDS):
            mean_probabilities = weights @ (scale * (scores - shift)).softmax(dim=1)
            shift += (mean_probabilities * y.shape[1]).log() / scale
    return torch.tensor(scale), shift


def of_findings(held: HeldOut, own: Tensor) -> Calibration:
    """A border for each finding, and one temperature for all.

    `own [findings]` is the examples' weight in each finding's scores. The rest is training's, and is calibrated.
    """
    y = held.y
    shift, deviation = borders(held.scores, y) if len(y) else (0, 1)
    shift = own * shift
    deviation = deviation**own
    cases = y.sum(dim=0)
    others = (1 - y).sum(dim=0)
    # The two sides of a finding weigh equally, and one that lacks a side weighs nothing.
    weights = ((cases * others > 0) / cases.where(y > 0, others)).flatten()
    scale = 1.0
    if weights.any():
        pairs = _two_classes((held.scores - shift) / deviation, y)
        scale = fitted_scale(*pairs, held.patient_count, 1.5, weights / weights.mean())
    return Calibration(scale / deviation, shift)


def with_each_finding_fitted(calibration: Calibration, held: HeldOut) -> Calibration:
    """The calibration with Platt's scaling of each finding that has cases on both sides."""
    scale = calibration.scale.clone()
    shift = calibration.shift.clone()
    for finding, (scores, y) in enumerate(zip(held.scores.T, held.y.T, strict=True)):
        if y.any() and not y.all():
            scale[finding], (absent, present) = scale_and_shift(*_two_classes(scores, y), held.patient_count)
            shift[finding] = present - absent
    return Calibration(scale, shift)


def of_numbers(held: HeldOut, from_training: Sequence[Fields]) -> Calibration:
    """The held-out errors; or those of training's validation with the most shots, if they are of more patients."""
    errors = (held.scores - held.y).abs()[:, 0]
    weights = patient_weights(held.units)
    validated = max(from_training, key=itemgetter("shots"), default=None)
    if validated and held.patient_count < min(validated["patients"], _ENOUGH):
        errors = torch.tensor(validated["quantiles"])
        weights = torch.full_like(errors, validated["patients"] / len(errors), dtype=torch.float64)
    if len(errors) > 1:
        # A new patient may be as far off in all records as the worst one here is (Lee et al., 2023).
        others = weights.index_fill(0, errors.argmax(), 0)
        weights = (others * (weights.sum() - 1) / others.sum()).index_fill(0, errors.argmax(), 1)
    return Calibration(conformity=-errors, weights=weights)


def _two_classes(scores: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The scores and labels of findings as rows of two classes, absent and present."""
    scores = scores.flatten()
    y = y.flatten()
    return torch.stack([0 * scores, scores], dim=1), torch.stack([1 - y, y], dim=1)
