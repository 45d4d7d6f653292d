"""What the predictors of classes and of findings share: probabilities, thresholds and rankings."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.adaptation.panels import classes_of_genes, named_classes
from metamed.adaptation.predictors.scoring import ScoringPredictor
from metamed.analysis import decisions, ranking
from metamed.analysis.review import measured_accuracy
from metamed.core.output import PathLike
from metamed.scorers.options import by_class
from metamed.storage import Stored
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names


class ProbabilityPredictor(ScoringPredictor):
    """The base class of the predictors that give a probability for each of their classes or findings."""

    def predict(
        self,
        x: Any,
        *,
        per_patient: bool = False,
        sensitivity: Mapping[str, float] | None = None,
        threshold: Mapping[str, float] | None = None,
    ) -> Any:
        """For each input, its class or its list of findings; None for an input that holds nothing.

        Args:
            per_patient: Give a dict with one answer for each patient, from the mean of their inputs' scores.
            sensitivity: For a class or a finding, the proportion of its cases that must be found: see `thresholds`.
            threshold: For a class or a finding, the probability from which it is the answer.
        """
        thresholds = self.thresholds(sensitivity, threshold, per_patient)
        return self._answered(x, per_patient, partial(self.answers, thresholds=thresholds))

    def predict_proba(self, x: Any) -> NDArray[np.float64]:
        """Calibrated probabilities `[n, classes]`, which assume `prevalence`."""
        return self.probabilities(self.scores(x)).numpy()

    def thresholds(
        self,
        sensitivity: Mapping[str, float] | None = None,
        threshold: Mapping[str, float] | None = None,
        per_patient: bool = False,
    ) -> dict[str, float]:
        """The probabilities from which `predict`, given these keywords, answers with each class.

        Those that `calibrated` chose hold for any class that is not named here. The threshold for a sensitivity comes
        from the validation cohort, or else from the held-out examples. A sensitivity of 0.9 needs 9 patients.
        """
        found: dict[str, float] = {}
        for wanted, given in (self.options.sensitivity, self.options.threshold), (sensitivity, threshold):
            wanted, given = by_class("sensitivity", wanted), by_class("threshold", given)
            if both := wanted.keys() & given.keys():
                raise InputError(f"{listed(sorted(both))} has both a sensitivity and a threshold. Give one.")
            decisions.check_proportions("sensitivity", wanted, self.classes)
            decisions.check_proportions("threshold", given, self.classes)
            for name, proportion in wanted.items():
                found[name] = decisions.threshold_for(name, proportion, self._cases_of(name), per_patient)
            found |= given
        return found

    def rank(
        self, x: Any, top: int = 10, *, among: Names | None = None, genes: PathLike | None = None
    ) -> list[list[ranking.Candidate]]:
        """For each input, its `top` likeliest classes. For ontology terms, each lists the terms that speak for it.

        Args:
            among: Rank these classes alone, as if there were no others.
            genes: HPO's table `genes_to_disease.txt`. `among` then lists a panel's genes, whose diseases are ranked.
                Without `among`, each input's genes are those in its column "genes".
        """
        parts = self.in_parts(self.read(x))
        return [lines for part in parts for lines in self.rankings(part.cohort, part.scores, top, among, genes)]

    def rankings(
        self, cohort: Cohort, scores: Tensor, top: int, among: Names | None, genes: PathLike | None
    ) -> list[list[ranking.Candidate]]:
        """What `rank` gives for a cohort that has these scores."""
        if genes is None:
            allowed = named_classes(self.classes, among)
        else:
            allowed = classes_of_genes(self.classes, self.options.disease_ids, cohort, among, genes)
        probabilities = self._link(self.calibration.logits(scores).where(allowed, -torch.inf))
        return ranking.ranked(self.scorer, cohort, probabilities.where(allowed, torch.nan), top)

    def probabilities(self, scores: Tensor) -> Tensor:
        """From uncalibrated logits `[n, classes]` to probabilities at `prevalence`."""
        return self._link(self.calibration.logits(scores))

    def decided(self, probabilities: Tensor, thresholds: Mapping[str, float]) -> Tensor:
        """The rule of `predict`: for probabilities `[n, classes]`, True for the classes that are the answer."""
        raise NotImplementedError

    def answers(self, scores: Tensor, thresholds: Mapping[str, float]) -> list[Any]:
        """What `predict` gives for these scores."""
        raise NotImplementedError

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """How common the probabilities assume each class to be."""
        raise NotImplementedError

    @cached_property
    def accuracy(self) -> dict[str, float] | None:
        return measured_accuracy(self.target, self._tested) if self.validation or self._has_patients else None

    def _link(self, logits: Tensor) -> Tensor:
        """From calibrated logits, which are those of equally common classes, to probabilities at `prevalence`."""
        raise NotImplementedError

    def _prevalences(self) -> Tensor:
        return torch.tensor(list(self.prevalence.values()), dtype=torch.float64)

    def _threshold_row(self, thresholds: Mapping[str, float], otherwise: float) -> Tensor:
        return torch.tensor([thresholds.get(name, otherwise) for name in self.classes], dtype=torch.float64)

    def _check_options(self) -> None:
        _ = self.prevalence, self.thresholds()

    @cached_property
    def _cases(self) -> Tensor:
        """See `held_out_cases`. Empty if only a sample was held out, which has too few cases of any one class."""
        if (self.validation or self._has_patients) and not self._tested.sampled:
            return decisions.held_out_cases(self.probabilities, self._tested)
        return torch.empty(0, 4)

    def _cases_of(self, name: str) -> Tensor:
        cases = self._cases
        if not len(cases) and self.shots[name]:
            held = self.scorer.held_out(self._kept_support("given a sensitivity"), self.options, 5, of=name)
            cases = decisions.held_out_cases(self.probabilities, held)
        return cases[cases[:, 0] == self.classes.index(name)]

    def _graph_outputs(self) -> tuple[dict[str, Callable[[Tensor], Tensor]], dict[str, Any]]:
        outputs: dict[str, Callable[[Tensor], Tensor]] = {"probabilities": self.probabilities}
        if thresholds := self.thresholds():
            outputs["decision"] = lambda scores: self.decided(self.probabilities(scores), thresholds)
        return outputs, {"classes": self.classes, "prevalence": self.prevalence, "thresholds": thresholds}

    def _about(self) -> dict[str, Any]:
        return super()._about() | {"thresholds": self.thresholds()}

    def _stored_results(self) -> dict[str, Any]:
        return super()._stored_results() | {"prevalence": self.prevalence, "cases": self._cases}

    def _restored_results(self, file: Stored) -> dict[str, Any]:
        results = super()._restored_results(file) | {"prevalence": file.values["prevalence"]}
        return results | ({"_cases": file.values["cases"]} if "cases" in file.values else {})
