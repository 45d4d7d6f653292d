"""Predictor: a learner adapted to one task."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed import storage
from metamed.adaptation import explanations
from metamed.adaptation.calibration import Calibration, estimated_prevalence
from metamed.adaptation.choices import Choices, Prevalence, as_prevalence, shares_of
from metamed.adaptation.inputs import cohort_for
from metamed.adaptation.scoring import adapted_state, scores_of
from metamed.adaptation.support import Support, added
from metamed.learners.base import Learner, State
from metamed.learners.familiarity import distances
from metamed.modules import clone
from metamed.output import PathLike
from metamed.provenance import save_fingerprints
from tasksets.cohort import Cohort
from tasksets.errors import InputError, listed
from tasksets.fingerprints import Fingerprints
from tasksets.sources.base import Rows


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

    @classmethod
    def adapted(cls, learner: Learner, support: Support, choices: Choices, **more: Any) -> "Predictor":
        classes = sorted({*support.labels, *(learner.prior.classes if choices.keep_known else ())})
        if len(classes) == 1 and support.pool is not None:
            classes.append("other" if classes != ["other"] else "not other")
        if len(classes) < 2:
            raise InputError(
                f"A predictor needs 2 classes, and the support set has {listed(classes) or 'none'}. Add examples of "
                "another class, such as healthy cases; give unlabelled=; or use keep_known=True with a trained learner."
            )
        state = adapted_state(learner, support, classes, choices)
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
        (centres, radius), encoder = self._familiar, self.learner.encoder

        def strange(inputs: Tensor) -> Tensor:
            return (distances(encoder.appearance(inputs), centres) > radius) | encoder.doubts(inputs)

        return self._each(x, strange).bool().numpy()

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

    def update(self, more_support: Cohort, *, prevalence: Prevalence = None) -> "Predictor":
        """A new predictor, the same as one adapted to all the examples at once. They may be of new classes."""
        learner = clone(self.learner)
        choices = replace(self.choices, prevalence=as_prevalence(prevalence) or self.choices.prevalence)
        support = added(learner, self._kept_support("updated"), more_support, choices, self.classes)
        return self.adapted(learner, support, choices, cohorts=(*self.cohorts, more_support))

    def save(self, path: PathLike, updatable: bool = True, *, run: PathLike | None = None) -> None:
        """Write one file, which `load` opens offline.

        Args:
            updatable: Keep the support set's prepared features, unless those are the pictures themselves.
            run: A folder for hashes of the patients seen, by which `evaluate` and `update` know them after loading.
        """
        values = self.learner.stored() | storage.prefixed("state.", self.state)
        values |= storage.prefixed("calibration.", vars(self.calibration))
        values |= dict(zip(["familiar.centres", "familiar.radius"], self._familiar, strict=True))
        values |= {"shots": self.shots, "choices": asdict(self.choices), "prevalence": self.prevalence}
        if updatable and (support := self.support) and not self.learner.encoder.keeps_inputs:
            units = support.units.tolist() if support.labels else []
            kept = {"inputs": support.inputs, "labels": support.labels, "units": units, "pool": support.pool}
            values |= storage.prefixed("support.", kept)
        if run:
            values["run"] = secrets.token_hex(8)
            save_fingerprints(run, values["run"], self.fingerprints, self.support and self.support.ties)
        storage.write(path, storage.Stored("predictor", values))

    @classmethod
    def restored(cls, stored: storage.Stored, learner: Learner, ties: Any) -> "Predictor":
        values, support = stored.values, None
        if kept := stored.under("support."):
            ties = ties or [(f"saved {unit}", None, None) for unit in kept["units"]]
            support = Support(kept["inputs"], tuple(kept["labels"]), tuple(map(tuple, ties)), kept["pool"])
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
    def fingerprints(self) -> Fingerprints:
        """Of the training data and the support set, as far as they are known."""
        known = self.learner.fingerprints
        for cohort in filter(len, (each.labelled() for each in self.cohorts)):
            known |= Fingerprints.of(cohort)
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

    @torch.no_grad()
    def _each(self, x: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
        cohort, learner = self.read(x), self.learner
        # A table's units are judged on all its rows together. Pictures go in batches, to bound the memory.
        at_once, results = learner.batch_rows if "picture" in learner.encoder.kinds else max(1, len(cohort)), []
        if len(cohort) > at_once:
            learner.encoder.preload(cohort)
        for start in range(0, len(cohort), at_once):
            inputs = learner.encoder.prepare(cohort.take(np.arange(start, min(start + at_once, len(cohort)))))
            learner.encoder.check(inputs)
            results += [function(learner.placed(part)).cpu() for part in inputs.split(learner.batch_rows)]
        return torch.cat(results) if results else torch.empty(0)

    def _held_out(self, most_folds: int) -> tuple[Rows, Tensor]:
        """The support rows that can be held out, and each one's scores from the other patients."""
        support = self._kept_support("reviewed")
        folds, scores = support.folds(most_folds), [torch.empty(0, len(self.classes))]
        for rows in folds:
            rest = support.take(np.setdiff1d(np.arange(len(support.labels)), rows))
            state = adapted_state(self.learner, rest, self.classes, self.choices)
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
                "They are left out on request, and always where they would be the inputs themselves. "
                "Adapt the learner again, to all the examples."
            )
        return self.support
