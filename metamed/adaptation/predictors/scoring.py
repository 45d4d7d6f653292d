"""What the predictors of classes, findings and numbers share: each input gets one row of scores."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.adaptation.examples import are_among, validation_set
from metamed.adaptation.predictor import Predictor
from metamed.analysis import attribution, neighbours
from metamed.analysis.arrays import Flags
from metamed.analysis.decisions import means_by, patients_of
from metamed.analysis.drift import Drift, Reference, drift
from metamed.core.output import PathLike
from metamed.learners.novelty import Novelty
from metamed.scorers.batches import TensorFunction, in_batches
from metamed.scorers.held_out import cross_validated, validated
from metamed.scorers.options import ByClass, Prevalence, as_prevalence, by_class, refuse_options
from metamed.scorers.support import Support
from metamed.storage import Stored, Values, prefixed
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_SCORES_AT_A_TIME = 2**21
# By name, an exported graph's outputs as functions of the scores; and the graph's metadata.
GraphOutputs = tuple[dict[str, TensorFunction], Values]
_OF_SUPPORT = {"_held_out", "_novelty", "_open_set", "_reasons_for_privacy", "_support_reference"}


class Scored(NamedTuple):
    """Some inputs, and a row of `scores` for each of them or of their patients. `rows` gives each input's row.

    An input that holds nothing, such as a patient with no observed term, has the scores NaN.
    """

    cohort: Cohort
    scores: Tensor
    rows: Rows


class ScoringPredictor(Predictor):
    """The base class of the predictors that give each input one row of scores."""

    def scores(self, x: Any) -> Tensor:
        """Uncalibrated logits `[n, classes]`, or numbers `[n, 1]`."""
        return self.scorer.scores(self.read(x))

    def in_parts(self, cohort: Cohort, per_patient: bool = False) -> Iterator[Scored]:
        """The cohort's scores, a part at a time, so that many inputs of many classes need little memory."""
        owners = patients_of(cohort)[0] if per_patient else np.arange(len(cohort))
        count = len(set(owners))
        parts = 1 + len(cohort) * len(self.classes) // _SCORES_AT_A_TIME
        for chosen in np.array_split(range(count), max(1, min(parts, count))):
            inside = np.isin(owners, chosen)
            part = cohort.take(inside)
            rows = pd.factorize(owners[inside])[0]
            blank = torch.from_numpy(part.source.blank(part.rows))
            scores = self.scorer.scores(part).masked_fill(blank[:, None], torch.nan)
            yield Scored(part, means_by(scores, rows) if per_patient else scores, rows)

    def _answered(self, x: Any, per_patient: bool, answer: Callable[[Tensor], list[Any]]) -> Any:
        """A list of the inputs' answers, or a dict of the patients'."""
        cohort = self.read(x)
        answers = [each for part in self.in_parts(cohort, per_patient) for each in answer(part.scores)]
        return dict(zip(patients_of(cohort)[1], answers, strict=True)) if per_patient else answers

    def unusual(self, x: Any, false_alarms: float = 0.0) -> Flags:
        """True for each input of another sort than the examples and the training data, or out of their ranges."""
        refuse_options(self.label_type, false_alarms=false_alarms or None)
        return self._flagged(x, lambda inputs: self._novelty.far(self.scorer.encoder.plain_vectors(inputs)))

    def drift(self, x: Any, false_alarms: float = 0.01) -> Drift:
        """Test whether a batch differs from the support set, or after `calibrated` from the validation cohort.

        Another mix of the same classes does not count.
        """
        return drift(self.scorer, self._reference, self.read(x), false_alarms)

    def explain(self, x: Any, label: str | None = None, grid: int | None = None) -> list[attribution.Explanation]:
        """For each input, what in it speaks for its answer, or for `label`. `grid` cuts a picture into squares."""
        return list(attribution.explanations(self, self.read(x), grid, label))

    def instance_scores(self, x: Any) -> list[Any]:
        """For each bag, `[instances, classes]`: the logits, or the number, that each instance would get by itself."""
        return attribution.instance_scores(self.scorer, self.read(x))

    def nearest(self, x: Any, support: Cohort, count: int = 3) -> pd.DataFrame:
        """The `count` examples of `support` most like each input: `input`, `row`, `similarity` and their columns."""
        return neighbours.nearest(self.learner, self.read(x), support, count)

    def has_example(self, x: Any) -> Flags:
        """True for each input that is among its examples, so that `update` would only change its label."""
        return are_among(self.learner, self._examples, self.read(x))

    def calibrated(
        self,
        cohort: Cohort,
        *,
        sensitivity: ByClass | None = None,
        threshold: ByClass | None = None,
        prevalence: Prevalence = None,
    ) -> Self:
        """A new predictor whose probabilities, sets or intervals, and thresholds come from a validation cohort.

        All of that is saved with it. `evaluate` then refuses the cohort's patients, as it does the examples.

        Args:
            cohort: Labelled patients whom neither training nor adapting has seen.
            sensitivity: For a class or a finding, the proportion of its cases that must be found.
            threshold: For a class or a finding, the probability from which it is the answer.
            prevalence: As in `adapt`. By default what `adapt` was given, or else the cohort's own.
        """
        validation = validation_set(self.scorer, self.fingerprints, cohort)
        options = replace(
            self.options,
            sensitivity=by_class("sensitivity", sensitivity) or None,
            threshold=by_class("threshold", threshold) or None,
            prevalence=as_prevalence(prevalence) or self.options.prevalence,
            validation_patients=len(set(validation.units)),
        )
        scorer = replace(self.scorer, options=options)
        other = replace(self, scorer=scorer, validation=validation, cohorts=(*self.cohorts, cohort), checksum="")
        # The support set may be absent, so what was computed from it is handed on.
        vars(other).update({name: each for name, each in vars(self).items() if name in _OF_SUPPORT})
        other._check_options()
        return other

    def export(self, path: PathLike, cases: Any = None) -> float:
        """Write one ONNX graph with the preprocessing, for pictures or a table. It gives what `predict_proba` does.

        It is first checked on `cases`, or else on the examples or on synthetic inputs. Returns the largest difference.
        """
        from metamed.analysis.export.graph import export

        shown = self.cohorts if cases is None else (self.read(cases), *self.cohorts)
        return export(self.scorer, *self._graph_outputs(), path, shown, self._reasons_for_privacy)

    @cached_property
    def calibration(self) -> Calibration:
        """How its scores become probabilities, sets or intervals."""
        raise NotImplementedError

    def _graph_outputs(self) -> GraphOutputs:
        raise NotImplementedError

    def _flagged(self, x: Any, flags: TensorFunction) -> Flags:
        cohort = self.read(x)
        doubted = np.array(self.scorer.encoder.doubts(cohort), str) != "" if cohort else False
        return self.scorer.map(flags, cohort, checked=False).bool().numpy() | doubted | cohort.source.blank(cohort.rows)

    @property
    def _examples(self) -> Support:
        """Its examples, as far as they are at hand."""
        return self.support or Support()

    @cached_property
    def _held_out(self) -> HeldOut:
        return cross_validated(self.scorer, self._examples)

    @cached_property
    def _tested(self) -> HeldOut:
        """The cases that calibrate it."""
        return validated(self.scorer, self.validation) if self.validation else self._held_out

    def _plain_cases(self, cases: Support) -> tuple[Tensor, Rows, Rows]:
        """Each case's plain vector, and a number for its class and for its patient."""
        vectors = in_batches(self.learner, cases.inputs, self.scorer.encoder.plain_vectors)
        return vectors, self.target.strata(cases.labels), cases.units

    @cached_property
    def _novelty(self) -> Novelty:
        support = self._examples
        from_training = self.learner.novelty
        return from_training.with_support(*self._plain_cases(support)) if support.labels else from_training

    @cached_property
    def _reference(self) -> Reference:
        """What `drift` compares with: the validation cohort if it has patients enough, or else the examples."""
        if cases := self.validation:
            # It goes into the model file, where the mean of a class of one patient would be that patient's record.
            patients = pd.Series(cases.units).groupby(self.target.strata(cases.labels)).transform("nunique")
            reference = self._reference_of(cases.take(np.flatnonzero(patients > 1)), self._novelty.centres)
            if len(reference.means):
                return reference
        return self._support_reference

    @cached_property
    def _support_reference(self) -> Reference:
        centres = self.learner.novelty.centres
        examples = self._examples.take(self._examples.patient_rows)
        return self._reference_of(examples, centres if self.options.keep_known else centres[:0])

    def _reference_of(self, cases: Support, centres: Tensor) -> Reference:
        """The `centres` stand in for the classes that the cases lack, if they lack any."""
        if not cases.examples:
            return Reference()
        lacks_classes = len(self.target.outputs(cases.labels)) < len(self.classes)
        return Reference.of(*self._plain_cases(cases), centres if lacks_classes else centres[:0])

    def _stored_results(self) -> Values:
        values = prefixed("calibration.", self.calibration._asdict()) | prefixed("drift.", self._reference._asdict())
        return values | prefixed("novelty.", dict(self._novelty.named_buffers()))

    def _restored_results(self, file: Stored) -> Values:
        novelty = Novelty(**{name: self.learner.to_device(each) for name, each in file.under("novelty.").items()})
        results: Values = {"calibration": Calibration(**file.under("calibration.")), "_novelty": novelty}
        if stored := file.under("drift."):
            results["_reference"] = results["_support_reference"] = Reference(**stored)
        return results
