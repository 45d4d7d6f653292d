"""Predictor: a learner adapted to one task."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed import storage
from metamed.adaptation import explanations
from metamed.adaptation.calibration import Calibration, estimated_prevalence
from metamed.adaptation.classes import spelled_as
from metamed.adaptation.inputs import cohort_for
from metamed.adaptation.scoring import adapted_state, scores_of
from metamed.adaptation.support import Support
from metamed.learners.base import Learner, State
from metamed.learners.familiarity import distances
from metamed.modules import clone, seeded
from metamed.output import PathLike
from tasksets.cohort import Cohort
from tasksets.errors import InputError, listed, unknown
from tasksets.fingerprints import Fingerprints
from tasksets.sources.base import Rows

Prevalence = Mapping[str, float] | Literal["estimate"] | None


@dataclass(frozen=True)
class Choices:
    """What `adapt` was asked, or decided, and `update` keeps to."""

    kind: str
    keep_known: bool
    rename: Mapping[str, str] = field(default_factory=dict)
    prevalence: Prevalence = None


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `adapt` returns. It never changes, and may be used from several threads.

    Wherever a method takes `x`, that is a Cohort, paths, arrays or a DataFrame. An answer depends on its input alone.

    Attributes:
        classes: The names that it answers with, in the order of `predict_proba`'s columns.
        shots: How many support examples each class had.
    """

    classes: list[str]
    shots: dict[str, int]
    learner: Learner
    choices: Choices
    state: State
    support: Support | None
    cohorts: tuple[Cohort, ...] = ()  # The support cohorts, by which `evaluate` knows them. Never saved.
    earlier: Fingerprints | None = None

    @classmethod
    def adapted(cls, learner: Learner, support: Support, choices: Choices, **more: Any) -> "Predictor":
        classes = sorted({*support.labels, *(learner.prior.classes if choices.keep_known else ())})
        if len(classes) < 2:
            raise InputError(
                f"A predictor needs 2 classes, and the support set has {listed(classes) or 'none'}. Add examples of "
                "another class, such as healthy cases, or use keep_known=True with a trained learner."
            )
        state = adapted_state(learner, support, classes, choices.keep_known)
        counts = Counter(support.labels)
        predictor = cls(classes, {name: counts[name] for name in classes}, learner, choices, state, support, **more)
        if choices.prevalence is not None:
            _ = predictor.prevalence  # A wrong one is refused now, not at the first prediction.
        return predictor

    def predict(self, x: Any) -> list[str]:
        """The likeliest class of each input."""
        scores = self._scores(x)
        best = (scores if self.choices.prevalence is None else self.chances(scores)).argmax(dim=1)
        return [self.classes[place] for place in best.tolist()]

    def predict_proba(self, x: Any) -> NDArray[np.float64]:
        """Calibrated probabilities `[n, classes]`, which assume `prevalence`."""
        return self.chances(self._scores(x)).numpy()

    def predict_set(self, x: Any, coverage: float = 0.9) -> list[list[str]]:
        """For each input, the classes that cannot be ruled out at this coverage, the likeliest first."""
        scores = self._scores(x)
        chances = self.chances(scores)
        kept = self.calibration.sets(self._even_chances(scores), coverage)
        order = chances.argsort(dim=1, descending=True, stable=True)
        kept = kept.scatter(1, order[:, :1], True).gather(1, order)
        return [
            [self.classes[place] for place in places[keep].tolist()] for places, keep in zip(order, kept, strict=True)
        ]

    def rank(self, x: Any, top: int = 10) -> list[list[explanations.Candidate]]:
        """For each input, its `top` likeliest classes. For ontology terms, each lists the terms that speak for it."""
        if top < 1:
            raise InputError(f"top={top} must be at least 1.")
        cohort = self.read(x)
        order = self.chances(self._scores(cohort)).sort(dim=1, descending=True, stable=True)
        return [
            explanations.candidates(self, cohort.take([row]), order.indices[row, :top], order.values[row, :top])
            for row in range(len(cohort))
        ]

    def unusual(self, x: Any) -> NDArray[np.bool_]:
        """True for each input that is unlike anything in the support set or in training. Ignore its prediction."""
        centres, radius = self._familiar
        with torch.no_grad():
            apart = self._each(x, lambda inputs: distances(self.learner.encoder.appearance(inputs), centres))
        return (apart > radius.cpu()).numpy()

    def nearest(self, x: Any, support: Cohort, count: int = 3) -> pd.DataFrame:
        """The `count` examples of `support` most like each input: `input`, `row`, `similarity` and their columns."""
        return explanations.nearest(self.learner, self.read(x), support, count)

    def regions(self, x: Any, grid: int = 6) -> NDArray[np.float32]:
        """For each picture, how much each square of a grid counted for its predicted class: `[n, grid, grid]`.

        It is the fall in that class's lead when the square is blanked, so it costs `grid ** 2` encodings a picture.
        """
        return explanations.regions(self, self.read(x), grid)

    def review(self) -> "explanations.Review":
        """How well the support set predicts itself, one patient of each class being left out at a time."""
        return explanations.Review.of(self, *self._held_out(most_folds=25))

    def estimate_prevalence(self, x: Any) -> dict[str, float]:
        """The share of each class among unlabelled inputs."""
        return dict(zip(self.classes, estimated_prevalence(self._even_chances(self._scores(x))).tolist(), strict=True))

    def update(self, more_support: Cohort) -> "Predictor":
        """A new predictor, the same as one adapted to all the examples at once. They may be of new classes."""
        learner = clone(self.learner)
        support = added(learner, self._kept_support("updated"), more_support, self.choices, self.classes)
        return self.adapted(learner, support, self.choices, cohorts=(*self.cohorts, more_support), earlier=self.earlier)

    def save(self, path: PathLike, updatable: bool = True) -> None:
        """Write one file, which `load` opens offline.

        With `updatable`, it holds the support set's prepared features, unless those are the pictures themselves.
        """
        values = self.learner.stored() | storage.prefixed("state.", self.state)
        values |= storage.prefixed("calibration.", vars(self.calibration))
        values |= dict(zip(["familiar.centres", "familiar.radius"], self._familiar, strict=True))
        values |= {"shots": self.shots, "choices": asdict(self.choices), "prevalence": self.prevalence}
        if updatable and (support := self.support) and not self.learner.encoder.keeps_inputs:
            units = support.units.tolist() if support.labels else []
            kept = {"inputs": support.inputs, "labels": support.labels, "units": units, "pool": support.pool}
            values |= storage.prefixed("support.", kept)
        storage.write(path, storage.Stored("predictor", values))

    @classmethod
    def restored(cls, stored: storage.Stored, learner: Learner) -> "Predictor":
        values, support = stored.values, None
        if kept := stored.under("support."):
            ties = tuple((f"saved {unit}", None, None) for unit in kept["units"])
            support = Support(kept["inputs"], tuple(kept["labels"]), ties, kept["pool"])
        state = {name: learner.placed(value) for name, value in stored.under("state.").items()}
        predictor = cls(list(values["shots"]), values["shots"], learner, Choices(**values["choices"]), state, support)
        # These are computed on first need from the support set, which the file may lack.
        vars(predictor).update(
            calibration=Calibration(**stored.under("calibration.")),
            prevalence=values["prevalence"],
            _familiar=(learner.placed(values["familiar.centres"]), learner.placed(values["familiar.radius"])),
        )
        return predictor

    def __repr__(self) -> str:
        return f"<Predictor: {self.learner.name} on {self.learner.encoder.name}; {listed(self.classes)}>"

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """The share of each class that the probabilities assume: equal, unless `adapt` was given others."""
        asked = self.choices.prevalence
        if asked != "estimate":
            return shares_of(asked or {}, self.classes)
        if self.support is None or self.support.pool is None:
            raise InputError('prevalence="estimate" needs inputs to estimate it from. Give unlabelled= too.')
        chances = self._even_chances(self.score_prepared(self.support.pool))
        return dict(zip(self.classes, estimated_prevalence(chances).tolist(), strict=True))

    @cached_property
    def calibration(self) -> Calibration:
        rows, scores = self._held_out(most_folds=5)
        support = self._kept_support("calibrated")
        y = self.learner.target.encode([support.labels[row] for row in rows], self.classes)
        # Joined scores already have the scale that held-out sites called for.
        expected = 1.0 if self.choices.keep_known else self._validated_scale()
        return Calibration.of(scores, y, support.units[rows] if len(rows) else rows, expected)

    @cached_property
    def fingerprints(self) -> Fingerprints | None:
        """Of the training data and the support set, as far as they are known."""
        known = self.earlier or self.learner.fingerprints
        for cohort in filter(len, (each.labelled() for each in self.cohorts)):
            known = Fingerprints.of(cohort) | known
        return known

    def read(self, x: Any, **options: Any) -> Cohort:
        """`x` as a cohort of inputs for this predictor. `options` are keywords of `Cohort.read`."""
        return cohort_for(self.learner.encoder, self.choices.kind, x, **options)

    def score_prepared(self, inputs: Tensor) -> Tensor:
        """Uncalibrated logits of inputs from the encoder's `prepare`."""
        parts = inputs.split(self.learner.batch_rows)
        scores = torch.cat([scores_of(self.learner, self.state, part) for part in parts]).cpu()
        if not scores.isfinite().all():
            raise InputError(
                f'The learner "{self.learner.name}" gives scores that are not finite. Check the inputs for extreme '
                "values, and if it adapts by gradient steps, lower its inner_lr."
            )
        return scores

    def chances(self, scores: Tensor) -> Tensor:
        """From uncalibrated logits to probabilities at `prevalence`."""
        shares = torch.tensor(list(self.prevalence.values()), dtype=torch.float64)
        return self.learner.target.link(self.calibration.scale * scores.double() + shares.log())

    def _even_chances(self, scores: Tensor) -> Tensor:
        return self.learner.target.link(self.calibration.scale * scores.double())

    def _scores(self, x: Any) -> Tensor:
        scores = self._each(x, self.score_prepared)
        return scores.view(-1, len(self.classes))

    def _each(self, x: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
        cohort, encoder = self.read(x), self.learner.encoder
        if not len(cohort):
            return torch.empty(0)
        if not encoder.keeps_inputs:  # Prepared inputs are small, so all can be checked together.
            inputs = encoder.prepare(cohort)
            encoder.check(inputs)
            return torch.cat(
                [function(self.learner.placed(part)).cpu() for part in inputs.split(self.learner.batch_rows)]
            )
        return self.learner.embed(cohort, function).cpu()

    def _held_out(self, most_folds: int) -> tuple[Rows, Tensor]:
        """The support rows that can be held out, and each one's scores from the other patients."""
        support = self._kept_support("reviewed")
        folds, scores = support.folds(most_folds), [torch.empty(0, len(self.classes))]
        for rows in folds:
            rest = support.take(np.setdiff1d(np.arange(len(support.labels)), rows))
            state = adapted_state(self.learner, rest, self.classes, self.choices.keep_known)
            scores.append(scores_of(self.learner, state, support.take(rows).inputs).float().cpu())
        return np.concatenate([np.empty(0, np.intp), *folds]), torch.cat(scores)

    def _validated_scale(self) -> float | None:
        by_shots = self.learner.record.facts.get("scales")
        if not by_shots:
            return None
        shots, scales = np.log(by_shots).T
        return float(np.exp(np.interp(np.log(np.mean(list(self.shots.values()))), shots, scales)))

    @cached_property
    def _familiar(self) -> tuple[Tensor, Tensor]:
        support, learner = self._kept_support("checked"), self.learner
        if not support.labels:
            return learner.familiarity.centres, learner.familiarity.radius
        with torch.no_grad():
            looks = learner.encoder.appearance(learner.placed(support.inputs))
        labels = learner.placed(learner.target.encode(support.labels, self.classes)).argmax(dim=1)
        return learner.familiarity.with_support(looks, labels)

    def _kept_support(self, verb: str) -> Support:
        if self.support is None:
            raise InputError(
                f"This predictor was saved without its support set's features, so it cannot be {verb}. "
                "Adapt the learner again, to all the examples."
            )
        return self.support


def added(learner: Learner, support: Support, more: Cohort, choices: Choices, classes: Sequence[str] = ()) -> Support:
    """`support` with the labelled rows of `more`. An untrained learner is set up from them, so give it a copy."""
    if not isinstance(more, Cohort):
        raise InputError("A support set is a Cohort. Make one with Cohort.read or Cohort.from_arrays.")
    if not len(more := more.labelled()):
        return support
    known = [*(learner.prior.classes if choices.keep_known else ()), *classes]
    labels = spelled_as(more.column("label").tolist(), known, choices.rename)
    if learner.prior.classes or learner.record.facts.get("training"):
        inputs = support.joined_with(learner.encoder, learner.encoder.prepare(more))
    else:
        with seeded(0):
            encoder = learner.settle_encoder(more)
            inputs = encoder.setup_from_support(more, support.inputs if support.labels else None)
            encoder.to(learner.prior.weight.device)
            learner.setup(more).size_to(inputs[:2])
    support = support.extended(more, labels, inputs)
    learner.encoder.check(inputs[-len(more) :], torch.from_numpy(pd.factorize(np.array(labels))[0]))
    return support


def shares_of(given: Mapping[str, float], classes: Sequence[str]) -> dict[str, float]:
    """A share for every class. Those not `given` divide what is left equally."""
    if not isinstance(given, Mapping):
        raise InputError(f'Give prevalence as shares by class, such as {{"{classes[0]}": 0.02}}, or as "estimate".')
    for name in set(given) - set(classes):
        raise unknown("class", name, classes)
    rest, left = len(classes) - len(given), 1 - sum(given.values())
    if not all(0 < share < 1 for share in given.values()) or (left <= 0 if rest else abs(left) > 0.02):
        raise InputError(f"The prevalences {dict(given)} must each lie between 0 and 1, and sum to 1 over all classes.")
    total = 1 if rest else 1 - left
    return {name: given[name] / total if name in given else left / rest for name in classes}
