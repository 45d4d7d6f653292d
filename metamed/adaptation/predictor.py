"""Predictor: a learner adapted to one task."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.adaptation.examples import extended
from metamed.analysis import attribution, decisions, neighbours, ranking
from metamed.analysis.drift import Drift, Reference, drift
from metamed.analysis.novelty import OpenSet
from metamed.analysis.privacy import reasons_for_privacy
from metamed.analysis.review import Review, measured_accuracy, worth
from metamed.analysis.rules import RuleList, distil
from metamed.core.modules import clone
from metamed.core.output import PathLike
from metamed.core.randomness import seeded
from metamed.learners.base import Learner
from metamed.learners.novelty import Novelty
from metamed.learners.saving import private_parts, stored_learner
from metamed.scorers import SCORERS, Scorer
from metamed.scorers.batches import in_batches
from metamed.scorers.options import AdaptOptions, Prevalence, as_prevalence, as_renaming, by_class
from metamed.scorers.support import Support
from metamed.storage import Stored, prefixed
from metamed.storage.companion import write_model
from metamed.storage.provenance import save_fingerprints
from metamed.targets.calibration import Calibration, HeldOut, estimated_prevalence
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names, names
from tasksets.fingerprints import Fingerprints


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `adapt` returns. It never changes, and may be used from several threads.

    Wherever a method takes `x`, that is a Cohort, paths, arrays or a DataFrame. An answer depends on its input alone.
    """

    scorer: Scorer
    options: AdaptOptions
    support: Support | None
    cohorts: tuple[Cohort, ...] = ()  # The support cohorts, by which `evaluate` knows them. Never saved.
    purpose: str = ""  # What it is for, in its owner's words.

    @classmethod
    def adapted(
        cls,
        learner: Learner,
        support: Support,
        options: AdaptOptions,
        cohorts: Iterable[Cohort] = (),
        purpose: str = "",
    ) -> "Predictor":
        target, known = learner.target, learner.known if options.keep_known else []
        shots = support.shots(target, target.output_names(support.labels, known, support.pool is not None))
        scorer = next(each for each in SCORERS.values() if each.suits(learner, options))
        predictor = cls(scorer.fit(learner, support, shots, options), options, support, tuple(cohorts), purpose)
        if options.prevalence is not None:
            target.require("prevalence=")
            _ = predictor.prevalence  # A wrong one is refused now, not at the first prediction.
        return predictor

    @property
    def classes(self) -> list[str]:
        """The classes, findings or mask values that it answers with, in the order of `predict_proba`."""
        return self.scorer.classes

    @property
    def shots(self) -> dict[str, int]:
        """How many support examples each class had."""
        return self.scorer.shots

    @property
    def learner(self) -> Learner:
        return self.scorer.learner

    @property
    def target(self) -> Any:
        """Its `Target`, which has the methods for what it `offers`."""
        return self.scorer.learner.target

    @property
    def label_type(self) -> str:
        """What it predicts: "class", "number", "multilabel" or "mask"."""
        return self.target.name

    def predict(
        self,
        x: Any,
        *,
        per_patient: bool = False,
        sensitivity: Mapping[str, float] | None = None,
        threshold: Mapping[str, float] | None = None,
    ) -> Any:
        """For each input, the likeliest class; or a number, a list of findings, or a mask.

        Numbers come as one array. A volume's mask is a `Volume`, and a picture's an array `[height, width]`.

        Args:
            per_patient: Give a dict with one answer for each patient, from the mean of their inputs' scores.
            sensitivity: For a class or a finding, the share of its cases that must be found: see `thresholds`.
            threshold: For a class or a finding, the probability from which it is the answer.
        """
        least, cohort = self.thresholds(sensitivity, threshold, per_patient), self.read(x)
        if not per_patient:
            return self.target.answer(self, decisions.decided(self, self.target.run(self, cohort), least))
        patients, names = decisions.patients_of(cohort)
        scores = decisions.decided(self, decisions.means_by(self.target.run(self, cohort), patients), least)
        return dict(zip(names, self.target.answer(self, scores), strict=True))

    def thresholds(
        self,
        sensitivity: Mapping[str, float] | None,
        threshold: Mapping[str, float] | None = None,
        per_patient: bool = False,
    ) -> dict[str, float]:
        """The probabilities from which `predict`, given these keywords, answers with each class.

        That for a sensitivity comes from the held-out examples. A sensitivity of 0.9 needs 9 patients of the class.
        """
        for option, given in {
            "sensitivity=": sensitivity,
            "threshold=": threshold,
            "per_patient=": per_patient,
        }.items():
            if given is not None and given is not False:
                self.target.require(option)
        least, wanted = by_class("threshold", threshold), by_class("sensitivity", sensitivity)
        if both := least.keys() & wanted.keys():
            raise InputError(f"{listed(sorted(both))} has both a sensitivity and a threshold. Give one.")
        return least | (decisions.thresholds(self.classes, self._cases, wanted, per_patient) if wanted else {})

    def predict_proba(self, x: Any) -> NDArray[np.float64]:
        """Calibrated probabilities `[n, classes]`, which assume `prevalence`."""
        return self.probabilities(self._scores_for("predict_proba", x)).numpy()

    def predict_set(self, x: Any, coverage: float = 0.9) -> list[list[str]]:
        """For each input, the classes that cannot be ruled out at this coverage, the likeliest first."""
        scores = self._scores_for("predict_set", x)
        return self.target.sets(self, scores, coverage)

    def predict_interval(self, x: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """For each input, the range `[n, 2]` that holds its number at this coverage. It may be infinite."""
        scores = self._scores_for("predict_interval", x)
        return self.target.intervals(self, scores, coverage)

    def scores(self, x: Any) -> Tensor:
        """Uncalibrated logits `[n, classes]`."""
        return self._scores_for("scores", x)

    def probabilities(self, scores: Tensor) -> Tensor:
        """From uncalibrated logits to probabilities at `prevalence`."""
        shares = torch.tensor(list(self.prevalence.values()), dtype=torch.float64)
        return self.target.link(self.calibration.logits(scores), shares)

    def rank(self, x: Any, top: int = 10) -> list[list[ranking.Candidate]]:
        """For each input, its `top` likeliest classes. For ontology terms, each lists the terms that speak for it."""
        cohort = self._read_for("rank", x)
        return ranking.ranked(self.scorer, cohort, self.probabilities(self.scorer.scores(cohort)), top)

    def instance_scores(self, x: Any) -> list[Any]:
        """For each bag, `[instances, classes]`: the logits, or the number, that each instance would get by itself."""
        return attribution.instance_scores(self.scorer, self.read(x))

    def rules(self, x: Any, most: int = 5) -> RuleList:
        """A list of at most so many readable rules that imitates this predictor on rows of a table."""
        return distil(self, self._read_for("rules", x), most)

    def novelty(self, x: Any) -> NDArray[np.float64]:
        """A score for each input, which is higher if it is of none of the predictor's classes."""
        cohort = self._read_for("novelty", x)
        return self.scorer.map(partial(self._open_set.novelty, self.scorer), cohort, checked=False).double().numpy()

    def unusual(self, x: Any, false_alarms: float = 0.05) -> NDArray[np.bool_]:
        """True for each input whose prediction is not to be trusted.

        That is one of another sort altogether than the examples and the training data, or one whose `novelty` only a
        share `false_alarms` of the known classes' inputs reach.
        """
        cohort, limit = self._read_for("unusual", x), self._open_set.limit(false_alarms)
        flags = partial(self._open_set.unusual, self.scorer, self._novelty, limit)
        return self.scorer.map(flags, cohort, checked=False).bool().numpy()

    def drift(self, x: Any, false_alarms: float = 0.01) -> Drift:
        """Test whether a batch differs from the support set. Another mix of the same classes does not count."""
        return drift(self.scorer, self._reference, self._read_for("drift", x), false_alarms)

    def explain(self, x: Any, label: str | None = None, grid: int = 6) -> list[attribution.Explanation]:
        """For each input, what in it speaks for its answer, or for `label`. A picture costs `grid ** 2` encodings."""
        return list(attribution.explanations(self, self._read_for("explain", x), grid, label))

    def nearest(self, x: Any, support: Cohort, count: int = 3) -> pd.DataFrame:
        """The `count` examples of `support` most like each input: `input`, `row`, `similarity` and their columns."""
        return neighbours.nearest(self.learner, self._read_for("nearest", x), support, count)

    def regions(self, x: Any, grid: int = 6) -> NDArray[np.float32]:
        """For each picture, how much each square of a grid counted for its predicted class: `[n, grid, grid]`.

        It is the fall in that class's lead when the square is blanked, so it costs `grid ** 2` encodings a picture.
        """
        return attribution.regions(self, self._read_for("regions", x), grid)

    def review(self) -> Review:
        """How well the support set predicts itself, one patient of each class being left out at a time."""
        self.target.require("review")
        return Review.of(self, self._kept_support("reviewed"), self._reviewed)

    def worth(self) -> NDArray[np.float64]:
        """Each labelled example's worth, in the order given: how far the other patients bear its label out.

        It is the label's lead over the next class when the example's patient is left out, and below 0 for a label that
        is probably wrong. An example that cannot be left out, as the only one of its class, gets 0.
        """
        self.target.require("worth")
        return worth(self._kept_support("reviewed"), self._reviewed)

    def estimate_prevalence(self, x: Any) -> dict[str, float]:
        """The share of each class among unlabelled inputs."""
        return self._estimated_prevalence(self._scores_for("estimate_prevalence", x))

    def update(
        self,
        more_support: Cohort,
        *,
        rename: Mapping[str, str] | None = None,
        new_classes: Names | None = None,
        prevalence: Prevalence = None,
    ) -> "Predictor":
        """A new predictor, the same as one adapted to all the examples at once.

        They may be of new classes. A case that it has already takes its new label. The keywords are those of `adapt`.
        """
        learner, support, options = clone(self.learner), self._kept_support("updated"), self.options
        options = replace(
            options,
            rename={**options.rename, **as_renaming(rename, more_support)},
            new_classes=names(new_classes),
            prevalence=as_prevalence(prevalence) or options.prevalence,
        )
        support = extended(learner, support, more_support, options, self.classes)
        with seeded(options.seed):
            return self.adapted(learner, support, options, (*self.cohorts, more_support), self.purpose)

    def save(
        self, path: PathLike, updatable: bool = True, *, run: PathLike | None = None, purpose: str | None = None
    ) -> None:
        """Write the model file, which `load` opens offline, and beside it the companion file, for its owner alone.

        Args:
            updatable: Keep the examples' features in the companion file, unless those are the pictures themselves.
            run: A folder for a further copy of the hashes by which `evaluate` knows the patients seen.
            purpose: What it is for, in a sentence, which `inspect` and the clinician's page show.
        """
        scorer = self.scorer
        values = stored_learner(self.learner) | prefixed("state.", scorer.state)
        values |= {"scorer": scorer.name, "shots": scorer.shots} | prefixed("labels.", scorer.label_statistics)
        values |= {"options": asdict(self.options), "prevalence": self.prevalence}
        values |= prefixed("calibration.", vars(self.calibration))
        if "unusual" in self.target.offers:
            values |= prefixed("novelty.", dict(self._novelty.named_buffers()))
        values |= prefixed("open_set.", self._open_set._asdict()) | prefixed("drift.", self._reference._asdict())
        values["cases"] = self._cases
        values["about"] = {"purpose": purpose or self.purpose, "accuracy": self.accuracy}
        if updatable and self.support and not scorer.encoder.keeps_inputs:
            values |= prefixed("support.", self.support.stored())
        if run:
            values["run"] = secrets.token_hex(8)
            save_fingerprints(run, values["run"], self.fingerprints)
        write_model(path, Stored("predictor", values), self.fingerprints, self._reasons_for_privacy)

    def export(self, path: PathLike, cases: Any = None) -> float:
        """Write one ONNX graph with the preprocessing, for pictures or a table. It gives what `predict_proba` does.

        It is first checked on `cases`, or else on the examples or on synthetic inputs. Returns the largest difference.
        """
        from metamed.analysis.export.graph import export

        self.target.require("export")
        shown = self.cohorts if cases is None else (self.read(cases), *self.cohorts)
        return export(self, path, shown, private=bool(self._reasons_for_privacy))

    @classmethod
    def restored(cls, stored: Stored, learner: Learner, unit_digests: Any) -> "Predictor":
        values, kept = stored.values, stored.under("support.")
        state = {name: learner.to_device(value) for name, value in stored.under("state.").items()}
        scorer = SCORERS[values["scorer"]](learner, values["shots"], state, stored.under("labels."))
        support, about = Support.restored(kept, unit_digests) if kept else None, values.get("about", {})
        predictor = cls(scorer, AdaptOptions(**values["options"]), support, purpose=about.get("purpose", ""))
        # These follow from the support set, which may be absent.
        vars(predictor).update(
            prevalence=values["prevalence"],
            calibration=Calibration(**stored.under("calibration.")),
            _novelty=Novelty(**{name: learner.to_device(each) for name, each in stored.under("novelty.").items()}),
            _reasons_for_privacy=values["private"],
        )
        if about:  # Format 1 has none of these.
            vars(predictor).update(
                accuracy=about["accuracy"],
                _cases=values["cases"],
                _reference=Reference(**stored.under("drift.")),
                _open_set=OpenSet(**stored.under("open_set.")),
            )
        return predictor

    def __repr__(self) -> str:
        return f"<Predictor: {self.learner.name} on {self.learner.encoder.name}; {listed(self.classes)}>"

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """The share of each class that the probabilities assume: equal, unless `adapt` was given others.

        It is empty for answers to questions, whose shares depend on the question.
        """
        if (asked := self.options.prevalence) != "estimate":
            return self.target.prevalence(asked or {}, self.classes)
        if self.support is None or self.support.pool is None:
            raise InputError('prevalence="estimate" needs inputs to estimate it from. Give unlabelled= too.')
        return self._estimated_prevalence(self.scorer(self.support.pool))

    @cached_property
    def calibration(self) -> Calibration:
        return self.target.calibrate(self, lambda: self._tested, self.learner.record.facts)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Of the training data and the support set, as far as they are known."""
        known = self.learner.fingerprints
        for cohort in filter(len, (each.labelled() for each in self.cohorts)):
            known |= Fingerprints.of(cohort)
        return known

    def read(self, x: Any, **options: Any) -> Cohort:
        """`x` as a cohort of inputs for this predictor. `options` are keywords of `Cohort.read`."""
        return self.scorer.encoder.read(x, **options)

    def _read_for(self, method: str, x: Any) -> Cohort:
        self.target.require(method)
        return self.read(x)

    def _scores_for(self, method: str, x: Any) -> Tensor:
        return self.scorer.scores(self._read_for(method, x))

    def _estimated_prevalence(self, scores: Tensor) -> dict[str, float]:
        shares = estimated_prevalence(self.calibration.logits(scores).softmax(dim=1)).tolist()
        return self.target.prevalence(dict(zip(self.classes, shares, strict=True)), self.classes)

    def _held_out(self, most_folds: int) -> HeldOut:
        with seeded(self.options.seed):
            return self.scorer.held_out(self._kept_support("calibrated"), self.options, most_folds)

    @cached_property
    def _tested(self) -> HeldOut:
        return self._held_out(most_folds=5)

    @cached_property
    def _reviewed(self) -> HeldOut:
        return self._held_out(most_folds=25)

    def _can_test(self, offer: str) -> bool:
        return offer in self.target.offers and self.support is not None and len(self.support.patient_rows) > 0

    @cached_property
    def accuracy(self) -> dict[str, float] | None:
        """On its examples, each patient left out in turn: `value`, its 95% interval `low` to `high`, `patients`."""
        return measured_accuracy(self.target, self._tested) if self._can_test("scores") else None

    @cached_property
    def _cases(self) -> Tensor:
        return decisions.held_out_cases(self, self._tested) if self._can_test("sensitivity=") else torch.empty(0, 4)

    @cached_property
    def _open_set(self) -> OpenSet:
        if self.support is None or not self._can_test("review"):
            return OpenSet()
        return OpenSet.of(self.scorer, self.support, lambda: self._tested)

    def _plain_vectors(self, inputs: Tensor) -> Tensor:
        return in_batches(self.learner, self.learner.encoder.plain_vectors, inputs)

    @cached_property
    def _novelty(self) -> Novelty:
        support = self._kept_support("checked")
        if not support.labels:
            return self.learner.novelty
        vectors = self._plain_vectors(support.inputs)
        return self.learner.novelty.with_support(vectors, self.target.strata(support.labels), support.units)

    @cached_property
    def _reference(self) -> Reference:
        if self.support is None or not self._can_test("drift"):
            return Reference()
        support, centres = self.support.take(self.support.patient_rows), self.learner.novelty.centres
        others = centres if self.options.keep_known and 0 in self.shots.values() else centres[:0]
        return Reference.of(
            self._plain_vectors(support.inputs), self.target.strata(support.labels), support.units, others
        )

    @cached_property
    def _reasons_for_privacy(self) -> list[str]:
        return private_parts(self.learner) + reasons_for_privacy(self.scorer, self._kept_support("checked"))

    def _kept_support(self, verb: str) -> Support:
        if self.support is None:
            raise InputError(
                f"This predictor has no examples, so it cannot be {verb}. They are in its companion file, named as "
                'it is with ".private" added: put that beside it. They are left out of it on request, and '
                "where they would be the pictures themselves: then adapt the learner again, to all the examples."
            )
        return self.support
