"""What the predictors of classes, findings and numbers share: each input gets one row of scores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.adaptation.examples import are_among, validation_set
from metamed.adaptation.predictor import Predictor
from metamed.analysis import attribution, neighbours
from metamed.analysis.decisions import means_by, patients_of
from metamed.analysis.drift import Drift, Reference, drift
from metamed.core.output import PathLike
from metamed.learners.novelty import Novelty
from metamed.scorers.batches import in_batches
from metamed.scorers.options import Prevalence, as_prevalence, by_class, refuse_options
from metamed.storage import Stored, prefixed
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_SCORES_AT_A_TIME = 2**21
_OF_SUPPORT = {"_held_out", "_novelty", "_open_set", "_reasons_for_privacy", "_reference"}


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
        for chosen in np.array_split(np.arange(count), max(1, min(parts, count))):
            inside = np.isin(owners, chosen)
            part, rows = cohort.take(inside), pd.factorize(owners[inside])[0]
            blank = torch.from_numpy(part.source.blank(part.rows))
            scores = self.scorer.scores(part).masked_fill(blank[:, None], torch.nan)
            yield Scored(part, means_by(scores, rows) if per_patient else scores, rows)

    def _answered(self, x: Any, per_patient: bool, answer: Callable[[Tensor], list[Any]]) -> Any:
        """A list of the inputs' answers, or a dict of the patients'."""
        cohort = self.read(x)
        answers = [each for part in self.in_parts(cohort, per_patient) for each in answer(part.scores)]
        return dict(zip(patients_of(cohort)[1], answers, strict=True)) if per_patient else answers

    def unusual(self, x: Any, false_alarms: float = 0.0) -> NDArray[np.bool_]:
        """True for each input of another sort than the examples and the training data, or out of their ranges."""
        refuse_options(self.label_type, false_alarms=false_alarms or None)
        return self._flagged(x, lambda inputs: self._foreign(self.scorer.encoder.plain_vectors(inputs)))

    def drift(self, x: Any, false_alarms: float = 0.01) -> Drift:
        """Test whether a batch differs from the support set. Another mix of the same classes does not count."""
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

    def has_example(self, x: Any) -> NDArray[np.bool_]:
        """True for each input that is among its examples, so that `update` would only change its label."""
        return are_among(self.learner, self.support, self.read(x))

    def calibrated(
        self,
        cohort: Cohort,
        *,
        sensitivity: Mapping[str, float] | None = None,
        threshold: Mapping[str, float] | None = None,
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
        validation = validation_set(self.scorer, self.options, self.fingerprints, cohort)
        options = replace(
            self.options,
            sensitivity=by_class("sensitivity", sensitivity) or None,
            threshold=by_class("threshold", threshold) or None,
            prevalence=as_prevalence(prevalence) or self.options.prevalence,
            validation_patients=len(set(validation.units)),
        )
        other = replace(self, options=options, validation=validation, cohorts=(*self.cohorts, cohort), checksum="")
        # The support set may be absent, so what was computed from it is handed on.
        vars(other).update({name: vars(self)[name] for name in vars(self).keys() & _OF_SUPPORT})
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

    def _graph_outputs(self) -> tuple[dict[str, Callable[[Tensor], Tensor]], dict[str, Any]]:
        """By name, an exported graph's outputs as functions of the scores; and the graph's metadata."""
        raise NotImplementedError

    def _flagged(self, x: Any, flags: Callable[[Tensor], Tensor]) -> NDArray[np.bool_]:
        cohort = self.read(x)
        doubted = np.array(self.scorer.encoder.doubts(cohort), str) != "" if len(cohort) else False
        return self.scorer.map(flags, cohort, checked=False).bool().numpy() | doubted | cohort.source.blank(cohort.rows)

    def _foreign(self, plain_vectors: Tensor) -> Tensor:
        return self._novelty.far(plain_vectors).cpu()

    def _plain_vectors(self, inputs: Tensor) -> Tensor:
        return in_batches(self.learner, self.learner.encoder.plain_vectors, inputs)

    @property
    def _has_patients(self) -> bool:
        """Whether any patient's example is at hand."""
        return self.support is not None and len(self.support.patient_rows) > 0

    @cached_property
    def _held_out(self) -> HeldOut:
        return self.scorer.held_out(self._kept_support("calibrated"), self.options, most_folds=5)

    @cached_property
    def _tested(self) -> HeldOut:
        """The cases that calibrate it."""
        return self.scorer.tested_on(self.validation) if self.validation else self._held_out

    @cached_property
    def _novelty(self) -> Novelty:
        support = self._kept_support("checked")
        if not support.labels:
            return self.learner.novelty
        vectors = self._plain_vectors(support.inputs)
        return self.learner.novelty.with_support(vectors, self.target.strata(support.labels), support.units)

    @cached_property
    def _reference(self) -> Reference:
        if self.support is None or not self._has_patients:
            return Reference()
        support, centres = self.support.take(self.support.patient_rows), self.learner.novelty.centres
        others = centres if self.options.keep_known and 0 in self.shots.values() else centres[:0]
        vectors = self._plain_vectors(support.inputs)
        return Reference.of(vectors, self.target.strata(support.labels), support.units, others)

    def _stored_results(self) -> dict[str, Any]:
        values = prefixed("calibration.", self.calibration._asdict()) | prefixed("drift.", self._reference._asdict())
        return values | prefixed("novelty.", dict(self._novelty.named_buffers()))

    def _restored_results(self, file: Stored) -> dict[str, Any]:
        novelty = Novelty(**{name: self.learner.to_device(each) for name, each in file.under("novelty.").items()})
        results = {"calibration": Calibration(**file.under("calibration.")), "_novelty": novelty}
        return results | ({"_reference": Reference(**stored)} if (stored := file.under("drift.")) else {})
