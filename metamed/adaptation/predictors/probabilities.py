"""What the predictors of classes and of findings share: probabilities, thresholds and rankings."""

from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from metamed.adaptation.panels import classes_of_genes, named_classes
from metamed.adaptation.predictors.scoring import GraphOutputs, ScoringPredictor
from metamed.analysis import decisions
from metamed.analysis.accuracy import Accuracy, measured
from metamed.analysis.arrays import Floats
from metamed.analysis.ranking import Ranking, ranked
from metamed.core.output import PathLike
from metamed.scorers.batches import TensorFunction
from metamed.scorers.held_out import cross_validated
from metamed.scorers.options import ByClass, by_class, check_proportions
from metamed.storage import Stored, Values
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names

EVERY_CLASS = torch.tensor(True)


class ProbabilityPredictor(ScoringPredictor):
    """The base class of the predictors that give a probability for each of their classes or findings."""

    def predict(
        self,
        x: Any,
        *,
        per_patient: bool = False,
        sensitivity: ByClass | None = None,
        threshold: ByClass | None = None,
    ) -> Any:
        """For each input, its class or its list of findings; None for an input that holds nothing.

        Args:
            per_patient: Give a dict with one answer for each patient, from the mean of their inputs' scores.
            sensitivity: For a class or a finding, the proportion of its cases that must be found: see `thresholds`.
            threshold: For a class or a finding, the probability from which it is the answer.
        """
        thresholds = self.thresholds(sensitivity, threshold, per_patient)
        return self._answered(x, per_patient, partial(self.answers, thresholds=thresholds))

    def predict_proba(self, x: Any) -> Floats:
        """Calibrated probabilities `[n, classes]`, which assume `prevalence`."""
        return self.probabilities(self.scores(x)).numpy()

    def thresholds(
        self,
        sensitivity: ByClass | None = None,
        threshold: ByClass | None = None,
        per_patient: bool = False,
    ) -> dict[str, float]:
        """The probabilities from which `predict`, given these keywords, answers with each class.

        Those that `calibrated` chose hold for any class that is not named here. The threshold for a sensitivity comes
        from the validation cohort, or else from the held-out examples. A sensitivity of 0.9 needs 9 patients.
        """
        found: dict[str, float] = {}
        for wanted, given in (self.options.sensitivity, self.options.threshold), (sensitivity, threshold):
            wanted = by_class("sensitivity", wanted)
            given = by_class("threshold", given)
            if both := wanted.keys() & given.keys():
                raise InputError(f"{listed(sorted(both))} has both a sensitivity and a threshold. Give one.")
            check_proportions("sensitivity", wanted, self.classes)
            check_proportions("threshold", given, self.classes)
            for name, proportion in wanted.items():
                found[name] = decisions.threshold_for(name, proportion, self._cases_of(name), per_patient)
            found |= given
        return found

    def rank(
        self, x: Any, top: int = 10, *, among: Names | None = None, genes: PathLike | None = None
    ) -> list[Ranking]:
        """For each input, its `top` likeliest classes. For ontology terms, each lists the terms that speak for it.

        Args:
            among: Rank these classes alone, as if there were no others.
            genes: HPO's table `genes_to_disease.txt`. `among` then lists a panel's genes, whose diseases are ranked.
                Without `among`, each input's genes are those in its column "genes".
        """
        rankings = []
        for part in self.in_parts(self.read(x)):
            allowed = self.allowed(part.cohort, among, genes)
            rankings += ranked(self.scorer, part.cohort, self.probabilities(part.scores, allowed), allowed, top)
        return rankings

    def allowed(self, cohort: Cohort, among: Names | None, genes: PathLike | None) -> Tensor:
        """True for the classes that these keywords of `rank` leave to each input, in a shape that fits its scores."""
        if genes is not None:
            return classes_of_genes(self.classes, self.options.disease_ids, cohort, among, genes)
        return EVERY_CLASS if among is None else named_classes(self.classes, among)

    def probabilities(self, scores: Tensor, allowed: Tensor = EVERY_CLASS) -> Tensor:
        """From uncalibrated logits `[n, classes]` to probabilities at `prevalence`, which are 0 where not `allowed`."""
        return self._link(self.calibration.logits(scores).where(allowed, -torch.inf))

    def decided(self, probabilities: Tensor, thresholds: ByClass) -> Tensor:
        """The rule of `predict`: for probabilities `[n, classes]`, True for the classes that are the answer."""
        raise NotImplementedError

    def answers(self, scores: Tensor, thresholds: ByClass, allowed: Tensor = EVERY_CLASS) -> list[Any]:
        """What `predict` gives for these scores."""
        raise NotImplementedError

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """How common the probabilities assume each class to be."""
        raise NotImplementedError

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return measured(self.target, self._tested)

    def _link(self, logits: Tensor) -> Tensor:
        """From calibrated logits, which are those of equally common classes, to probabilities at `prevalence`."""
        raise NotImplementedError

    def _prevalences(self) -> Tensor:
        return torch.tensor(list(self.prevalence.values()), dtype=torch.float64)

    def _threshold_row(self, thresholds: ByClass, otherwise: float) -> Tensor:
        return torch.tensor([thresholds.get(name, otherwise) for name in self.classes], dtype=torch.float64)

    def _check_options(self) -> None:
        _ = self.prevalence, self.thresholds()

    @cached_property
    def _cases(self) -> Tensor:
        """See `held_out_cases`. Empty if only a sample was held out, which has too few cases of any one class."""
        return torch.empty(0, 4) if self._tested.sampled else decisions.held_out_cases(self.probabilities, self._tested)

    def _cases_of(self, name: str) -> Tensor:
        cases = self._cases
        if not len(cases) and self.shots[name]:
            held = cross_validated(self.scorer, self._kept_support("given a sensitivity"), of=name)
            cases = decisions.held_out_cases(self.probabilities, held)
        return cases[cases[:, 0] == self.classes.index(name)]

    def _graph_outputs(self) -> GraphOutputs:
        outputs: dict[str, TensorFunction] = {"probabilities": self.probabilities}
        if thresholds := self.thresholds():
            outputs["decision"] = lambda scores: self.decided(self.probabilities(scores), thresholds)
        return outputs, {"classes": self.classes, "prevalence": self.prevalence, "thresholds": thresholds}

    def _about(self) -> Values:
        return super()._about() | {"thresholds": self.thresholds()}

    def _stored_results(self) -> Values:
        return super()._stored_results() | {"prevalence": self.prevalence, "cases": self._cases}

    def _restored_results(self, file: Stored) -> Values:
        results = super()._restored_results(file) | {"prevalence": file.values["prevalence"]}
        return results | ({"_cases": file.values["cases"]} if "cases" in file.values else {})
