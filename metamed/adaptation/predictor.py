"""Predictor: a learner adapted to one task."""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed import storage
from metamed.adaptation import masks
from metamed.adaptation.inputs import cohort_for
from metamed.analysis import explanations
from metamed.analysis.rules import RuleList, distil
from metamed.core.modules import clone
from metamed.core.output import PathLike
from metamed.learners.base import Learner, State
from metamed.learners.novelty import distances
from metamed.scorers.classes import output_names
from metamed.scorers.options import AdaptOptions, Prevalence, as_prevalence, shares_of
from metamed.scorers.scoring import adapted_state, scores_of
from metamed.scorers.support import Support, extended
from metamed.storage.provenance import save_fingerprints
from metamed.targets.calibration import Calibration, estimated_prevalence
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.fingerprints import Fingerprints
from tasksets.inputs.base import Rows

_NO_PREVALENCE = "Answers to questions have no prevalence: each weighs as often as it was given. Leave it out."


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `adapt` returns. It never changes, and may be used from several threads.

    Wherever a method takes `x`, that is a Cohort, paths, arrays or a DataFrame. An answer depends on its input alone.

    Attributes:
        classes: The classes, findings or mask values that it answers with, in the order of `predict_proba`.
        shots: How many support examples each class had.
    """

    classes: list[str]
    shots: dict[str, int]
    learner: Learner
    choices: AdaptOptions
    state: State
    support: Support | None
    cohorts: tuple[Cohort, ...] = ()  # The support cohorts, by which `evaluate` knows them. Never saved.
    saved: storage.Stored | None = None  # The file, for what is computed from a support set that it may lack.

    @classmethod
    def adapted(cls, learner: Learner, support: Support, choices: AdaptOptions, **more: Any) -> "Predictor":
        classes = output_names(learner, support.labels, choices.keep_known, support.pool is not None)
        state = adapted_state(learner, support, classes, choices)
        if learner.target.name == "mask":
            state["pieces"] = learner.to_device(torch.tensor([support.pieces.get(name, 0.0) for name in classes]))
        predictor = cls(classes, support.shots(learner.target, classes), learner, choices, state, support, **more)
        if choices.prevalence is not None:
            predictor.only_for("prevalence=", "class", *["multilabel"] * (choices.prevalence != "estimate"))
            _ = predictor.prevalence  # A wrong one is refused now, not at the first prediction.
        return predictor

    @property
    def label_type(self) -> str:
        """What it predicts: "class", "number", "multilabel" or "mask"."""
        return self.learner.target.name

    def predict(self, x: Any) -> Any:
        """For each input, the likeliest class; or a number, a list of findings, or a mask.

        Numbers come as one array. A volume's mask is a `Volume`, and a picture's an array `[height, width]`.
        """
        return list(masks.segment(self, self.read(x))) if self.label_type == "mask" else self.decided(self.scores(x))

    def predict_proba(self, x: Any) -> NDArray[np.float64]:
        """Calibrated probabilities `[n, classes]`, which assume `prevalence`."""
        self.only_for("predict_proba", "class", "multilabel")
        return self.chances(self.scores(x)).numpy()

    def predict_set(self, x: Any, coverage: float = 0.9) -> list[list[str]]:
        """For each input, the classes that cannot be ruled out at this coverage, the likeliest first."""
        self.only_for("predict_set", "class")
        return self.possible(self.scores(x), coverage)

    def predict_interval(self, x: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """For each input, the range `[n, 2]` that holds its number at this coverage. It may be infinite."""
        self.only_for("predict_interval", "number")
        return self.scores(x).double().numpy() + self.margin(coverage) * np.array([-1, 1])

    def rank(self, x: Any, top: int = 10) -> list[list[explanations.Candidate]]:
        """For each input, its `top` likeliest classes. For ontology terms, each lists the terms that speak for it."""
        self.only_for("rank", "class", "multilabel")
        cohort = self.read(x)
        return explanations.ranked(self, cohort, self.chances(self.scores(cohort)), top)

    def instance_scores(self, x: Any) -> list[NDArray[np.float64]]:
        """For each bag, `[instances, classes]`: the logits, or the number, that each instance would get by itself."""
        return explanations.instance_scores(self, self.read(x))

    def rules(self, x: Any, most: int = 5) -> RuleList:
        """A list of at most so many readable rules that imitates this predictor on rows of a table."""
        self.only_for("rules", "class")
        return distil(self, self.read(x), most)

    def unusual(self, x: Any) -> NDArray[np.bool_]:
        """True for each input that is unlike anything in the support set or in training. Ignore its prediction."""
        self.only_for("unusual", "class", "multilabel", "number")
        (centres, radius), encoder = self._familiar, self.learner.encoder

        def strange(inputs: Tensor) -> Tensor:
            return (distances(encoder.plain_vectors(inputs), centres) > radius) | encoder.out_of_range(inputs)

        return self._each(x, strange).bool().numpy()

    def nearest(self, x: Any, support: Cohort, count: int = 3) -> pd.DataFrame:
        """The `count` examples of `support` most like each input: `input`, `row`, `similarity` and their columns."""
        self.only_for("nearest", "class", "multilabel", "number")
        return explanations.nearest(self.learner, self.read(x), support, count)

    def regions(self, x: Any, grid: int = 6) -> NDArray[np.float32]:
        """For each picture, how much each square of a grid counted for its predicted class: `[n, grid, grid]`.

        It is the fall in that class's lead when the square is blanked, so it costs `grid ** 2` encodings a picture.
        """
        self.only_for("regions", "class")
        return explanations.regions(self, self.read(x), grid)

    def review(self) -> "explanations.Review":
        """How well the support set predicts itself, one patient of each class being left out at a time."""
        self.only_for("review", "class")
        return explanations.Review.of(self, *self._held_out(most_folds=25))

    def estimate_prevalence(self, x: Any) -> dict[str, float]:
        """The share of each class among unlabelled inputs."""
        self.only_for("estimate_prevalence", "class")
        if not self.prevalence:
            raise InputError(_NO_PREVALENCE)
        return dict(zip(self.classes, estimated_prevalence(self._even_chances(self.scores(x))).tolist(), strict=True))

    def update(self, more_support: Cohort, *, prevalence: Prevalence = None) -> "Predictor":
        """A new predictor, the same as one adapted to all the examples at once. They may be of new classes."""
        learner = clone(self.learner)
        choices = replace(self.choices, prevalence=as_prevalence(prevalence) or self.choices.prevalence)
        support = extended(learner, self._kept_support("updated"), more_support, choices, self.classes)
        return self.adapted(learner, support, choices, cohorts=(*self.cohorts, more_support))

    def save(self, path: PathLike, updatable: bool = True, *, run: PathLike | None = None) -> None:
        """Write one file, which `load` opens offline.

        Args:
            updatable: Keep the support set's prepared features, unless those are the pictures themselves.
            run: A folder for hashes of the patients seen, by which `evaluate` and `update` know them after loading.
        """
        values = self.learner.stored() | storage.prefixed("state.", self.state)
        values |= {"shots": self.shots, "choices": asdict(self.choices), "prevalence": self.prevalence}
        if self.label_type != "mask":
            values |= storage.prefixed("calibration.", vars(self.calibration))
            values |= dict(zip(["familiar.centres", "familiar.radius"], self._familiar, strict=True))
        if updatable and self.support and not self.learner.encoder.keeps_inputs:
            values |= storage.prefixed("support.", self.support.stored())
        if run:
            values["run"] = secrets.token_hex(8)
            unit_digests = self.support and [example.unit_digests for example in self.support.examples]
            save_fingerprints(run, values["run"], self.fingerprints, unit_digests)
        storage.write(path, storage.Stored("predictor", values))

    @classmethod
    def restored(cls, stored: storage.Stored, learner: Learner, unit_digests: Any) -> "Predictor":
        values, kept = stored.values, stored.under("support.")
        state = {name: learner.to_device(value) for name, value in stored.under("state.").items()}
        support, choices = Support.restored(kept, unit_digests) if kept else None, AdaptOptions(**values["choices"])
        return cls(list(values["shots"]), values["shots"], learner, choices, state, support, saved=stored)

    def __repr__(self) -> str:
        return f"<Predictor: {self.learner.name} on {self.learner.encoder.name}; {listed(self.classes)}>"

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """The share of each class that the probabilities assume: equal, unless `adapt` was given others.

        It is empty for answers to questions, whose shares depend on the question.
        """
        if self.saved:
            return self.saved.values["prevalence"]
        if self.learner.target.as_given:
            if self.choices.prevalence:
                raise InputError(_NO_PREVALENCE)
            return {}
        if (asked := self.choices.prevalence) != "estimate":
            return shares_of(asked or {}, self.classes, self.learner.target.exclusive)
        if self.support is None or self.support.pool is None:
            raise InputError('prevalence="estimate" needs inputs to estimate it from. Give unlabelled= too.')
        chances = self._even_chances(self.score_prepared(self.support.pool))
        return dict(zip(self.classes, estimated_prevalence(chances).tolist(), strict=True))

    @cached_property
    def calibration(self) -> Calibration:
        if self.saved:
            return Calibration(**self.saved.under("calibration."))
        (rows, scores), support = self._held_out(most_folds=5), self._kept_support("calibrated")
        y, units = support.y(self.learner.target, self.classes)[rows], support.units[rows]
        if self.label_type == "number":
            return Calibration.of_errors(
                (scores - y).abs()[:, 0], units, len(support.examples), self.learner.record.facts.get("errors", [])
            )
        if self.label_type == "multilabel":
            return Calibration.of_findings(scores, y, units, 1 - self.state["frame.share"].float().cpu())
        # Joined scores already have the scale that held-out sites called for.
        expected = 1.0 if self.choices.keep_known else self._validated_scale()
        return Calibration.of(scores, y, units, expected, self.learner.target.weights(y))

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

    def scores(self, x: Any) -> Tensor:
        """Uncalibrated logits `[n, classes]`, from which `decided`, `chances` and `possible` follow."""
        self.only_for("scores", "class", "multilabel", "number")
        return self._each(x, self.score_prepared).view(-1, len(self.classes))

    def decided(self, scores: Tensor) -> Any:
        if self.label_type == "number":
            return scores[:, 0].double().numpy()
        if self.label_type == "multilabel":
            found = self.chances(scores) > 0.5
            return [list(compress(self.classes, row)) for row in found.tolist()]
        best = (scores if self.choices.prevalence is None else self.chances(scores)).argmax(dim=1)
        return [self.classes[place] for place in best.tolist()]

    def chances(self, scores: Tensor) -> Tensor:
        """From uncalibrated logits to probabilities at `prevalence`."""
        shares = torch.tensor(list(self.prevalence.values()), dtype=torch.float64)
        return self.learner.target.link(self.calibration.scale * (scores.double() - self.calibration.shift), shares)

    def possible(self, scores: Tensor, coverage: float) -> list[list[str]]:
        kept = self.calibration.sets(self._even_chances(scores), coverage)
        order = self.chances(scores).argsort(dim=1, descending=True, stable=True)
        kept = kept.scatter(1, order[:, :1], True).gather(1, order)
        return [
            [self.classes[place] for place in places[keep].tolist()] for places, keep in zip(order, kept, strict=True)
        ]

    def margin(self, coverage: float) -> float:
        """How far a number's interval reaches to each side."""
        return -self.calibration.least(coverage)

    def only_for(self, what: str, *label_types: str) -> None:
        if self.label_type not in label_types:
            raise InputError(
                f'{what} is for labels of the type {listed(label_types)}, not "{self.label_type}". '
                f"Use {'predict or predict_interval' if self.label_type == 'number' else 'predict'}."
            )

    def _even_chances(self, scores: Tensor) -> Tensor:
        return (self.calibration.scale * scores.double()).softmax(dim=1)

    @torch.no_grad()
    def _each(self, x: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
        cohort, learner = self.read(x), self.learner
        # A table's units are judged on all its rows together. Others go in batches, to bound the memory.
        at_once, results = max(1, len(cohort)) if "table" in learner.encoder.kinds else learner.batch_rows, []
        if len(cohort) > at_once:
            learner.encoder.preload(cohort)
        for start in range(0, len(cohort), at_once):
            inputs = learner.encoder.prepare(cohort.take(np.arange(start, min(start + at_once, len(cohort)))))
            learner.encoder.check_ranges(inputs)
            results += [function(learner.to_device(part)).cpu() for part in inputs.split(learner.batch_rows)]
        return torch.cat(results) if results else torch.empty(0)

    def _held_out(self, most_folds: int) -> tuple[Rows, Tensor]:
        """The support rows that can be held out, and each one's scores from the other patients."""
        support = self._kept_support("reviewed")
        folds, scores = support.folds(most_folds, self.learner.target.exclusive), [torch.empty(0, len(self.classes))]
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
        return float(np.exp(np.interp(np.log(np.mean(list(self.shots.values())).clip(1)), shots, scales)))

    @cached_property
    def _familiar(self) -> tuple[Tensor, Tensor]:
        learner = self.learner
        if self.saved:
            return learner.to_device(self.saved.values["familiar.centres"]), learner.to_device(
                self.saved.values["familiar.radius"]
            )
        support = self._kept_support("checked")
        if not support.labels:
            return learner.familiarity.centres, learner.familiarity.radius
        with torch.no_grad():
            looks = learner.encoder.plain_vectors(learner.to_device(support.inputs))
        labels = learner.to_device(support.y(learner.target, self.classes)).argmax(dim=1) * learner.target.exclusive
        return learner.familiarity.with_support(looks, labels)

    def _kept_support(self, verb: str) -> Support:
        if self.support is None:
            raise InputError(
                f"This predictor was saved without its support set's features, so it cannot be {verb}. "
                "They are left out on request, and always where they would be the inputs themselves. "
                "Adapt the learner again, to all the examples."
            )
        return self.support
