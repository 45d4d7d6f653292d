"""Predictor: a learner adapted to one task. This is what the predictors of all types of label share."""

import secrets
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from metamed.adaptation.examples import extended, still_unseen
from metamed.adaptation.spelling import with_disease_ids
from metamed.analysis import summary
from metamed.analysis.accuracy import Accuracy
from metamed.core.modules import clone
from metamed.core.output import PathLike
from metamed.learners.base import Learner
from metamed.learners.saving import private_parts, stored_learner
from metamed.scorers import SCORERS, Scorer, scorer_for
from metamed.scorers.options import (
    AdaptOptions,
    Naming,
    Prevalence,
    as_prevalence,
    as_renaming,
    check_cohort,
    refuse_options,
)
from metamed.scorers.support import Support
from metamed.storage import Stored, Values, prefixed
from metamed.storage.companion import Companion, ModelFile, write_model
from metamed.storage.provenance import save_fingerprints
from metamed.targets import Target
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names, names
from tasksets.fingerprints import Fingerprints


class OtherLabelError(InputError, AttributeError):
    """A predictor was asked for a method that its type of label does not have."""


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `adapt` returns. It never changes, and may be used from several threads.

    Each type of label has a subclass, with the methods that apply to it. Wherever a method takes `x`, that is a Cohort,
    paths, arrays or a DataFrame. An answer depends on its input alone.

    Attributes:
        support: Its examples, or None if it was loaded without them.
        validation: The cases that `calibrated` was given, if any.
        cohorts: Those that its cases came from. They are never saved.
        purpose: What it is for, in its owner's words.
        checksum: The SHA-256 of the file that it was loaded from, or "".
        companion: What `load` found of that file's companion.
    """

    scorer: Scorer
    support: Support | None
    validation: Support | None = None
    cohorts: tuple[Cohort, ...] = ()
    purpose: str = ""
    checksum: str = ""
    companion: Companion = Companion.PRESENT

    @classmethod
    def adapted(cls, learner: Learner, support: Support, options: AdaptOptions, **fields: Any) -> Self:
        """The predictor of examples that are prepared already."""
        target = learner.target
        classes = target.output_names(support.labels, options.known_to(learner), support.pool is not None)
        scorer_type = scorer_for(learner, options.keep_known)
        scorer = scorer_type(learner, support.shots(target, classes), options, support.label_statistics, {})
        predictor = cls(scorer.fitted(support), support, **fields)
        predictor._check_options()
        return predictor

    def _check_options(self) -> None:
        """Refuse now any option that does not apply, or would fail at the first prediction."""
        options = self.options
        refuse_options(
            self.label_type, prevalence=options.prevalence, sensitivity=options.sensitivity, threshold=options.threshold
        )

    @property
    def classes(self) -> list[str]:
        """The classes, findings or mask values that it answers with, in the order of `predict_proba`."""
        return self.scorer.classes

    @property
    def shots(self) -> dict[str, int]:
        """How many support examples each class had."""
        return self.scorer.shots

    @property
    def options(self) -> AdaptOptions:
        return self.scorer.options

    @property
    def learner(self) -> Learner:
        return self.scorer.learner

    @property
    def target(self) -> Target:
        return self.scorer.target

    @property
    def label_type(self) -> str:
        """What it predicts: "class", "number", "multilabel" or "mask"."""
        return self.target.label_type

    @property
    def label_name(self) -> str:
        """The column that the examples' labels came from, or ""."""
        return self.options.label_name

    @cached_property
    def accuracy(self) -> Accuracy | None:
        """On patients that it was not adapted to: `value`, its 95% interval from `low` to `high`, and `patients`.

        Those are its examples, each left out in turn, or the cohort of `calibrated`. None if it is not measured.
        """
        return None

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Digests of the training data, the support set and the validation cohort, as far as they are known."""
        known = self.learner.fingerprints
        for cohort in filter(None, map(Cohort.labelled, self.cohorts)):
            known |= Fingerprints.of(cohort)
        return known

    def read(self, x: Any, **options: Any) -> Cohort:
        """`x` as a cohort of inputs for this predictor. `options` are keywords of `Cohort.read`."""
        return self.scorer.encoder.read(x, **options)

    def matched(self, cohort: Cohort, notes: list[str]) -> Cohort:
        """The cohort with its labels coded as this predictor codes them. Changes are added to `notes`."""
        return self.target.matched(cohort, self.classes, self.scorer.label_statistics, notes)

    def predict(self, x: Any) -> Any:
        """The answer for each input."""
        raise NotImplementedError

    def update(
        self,
        more_support: Cohort,
        *,
        rename: Naming | None = None,
        new_classes: Names | None = None,
        prevalence: Prevalence = None,
    ) -> Self:
        """A new predictor, the same as one adapted to all the examples at once.

        They may be of new classes. A case that it has already takes its new label. The keywords are those of `adapt`.
        After `calibrated`, it is calibrated again on those validation patients who are not among the examples.
        """
        check_cohort("the examples", more_support)
        learner = clone(self.learner)
        support = self._kept_support("updated")
        options = replace(
            self.options,
            rename={**self.options.rename, **as_renaming(rename, more_support)},
            new_classes=names(new_classes),
            prevalence=as_prevalence(prevalence) or self.options.prevalence,
        )
        support = extended(learner, support, more_support, options, self.classes)
        options = with_disease_ids(options, more_support, support.labels)
        if validation := self.validation and still_unseen(learner, self.validation, support, options):
            options = replace(options, validation_patients=len(set(validation.units)))
        cohorts = (*self.cohorts, more_support)
        return self.adapted(learner, support, options, validation=validation, cohorts=cohorts, purpose=self.purpose)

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
        values = stored_learner(self.learner) | prefixed("state.", scorer.state) | self._stored_results()
        values |= {"scorer": scorer.name, "shots": scorer.shots} | prefixed("labels.", scorer.label_statistics)
        values |= {"options": asdict(self.options), "about": self._about() | {"purpose": purpose or self.purpose}}
        for prefix, cases in ("support.", self.support), ("validation.", self.validation):
            if cases and updatable and not scorer.encoder.keeps_inputs:
                values |= prefixed(prefix, cases.stored())
        if run:
            values["run"] = secrets.token_hex(8)
            save_fingerprints(run, values["run"], self.fingerprints)
        write_model(path, Stored("predictor", values), self.fingerprints, self._reasons_for_privacy)

    @classmethod
    def restored(cls, file: ModelFile, learner: Learner, unit_digests: Any) -> Self:
        """The predictor that `save` wrote, given its learner."""
        values = file.values
        about = values.get("about", {})
        state = {name: learner.to_device(value) for name, value in file.under("state.").items()}
        options = AdaptOptions(**values["options"])
        predictor = cls(
            SCORERS[values["scorer"]](learner, values["shots"], options, file.under("labels."), state),
            Support.restored(file.under("support."), unit_digests),
            Support.restored(file.under("validation.")),
            purpose=about.get("purpose", ""),
            checksum=file.checksum,
            companion=file.companion,
        )
        # These cached properties follow from the support set, which may be absent.
        vars(predictor).update(predictor._restored_results(file), _reasons_for_privacy=values["private"])
        if about:
            vars(predictor).update(accuracy=about["accuracy"])
        return predictor

    def _stored_results(self) -> Values:
        """What the subclass has computed from the examples, as the values of a file."""
        raise NotImplementedError

    def _restored_results(self, file: Stored) -> Values:
        """The reverse of `_stored_results`: the subclass's cached properties, by name."""
        raise NotImplementedError

    def _about(self) -> Values:
        """What a summary of it says, beside its classes."""
        return {"purpose": self.purpose, "accuracy": self.accuracy, "validation": self.options.validation_patients}

    @cached_property
    def _reasons_for_privacy(self) -> list[str]:
        """Why its parameters give single examples away. Empty if they are summaries of several patients."""
        support = self._kept_support("checked")
        reasons = private_parts(self.learner)
        if self.learner.traits.keeps_examples and len(support.patient_rows):
            reasons.append("its learner may keep each example's vector")
        if 1 in support.patients(self.target).values():
            reasons.append("a class has one patient, whose vector it holds")
        return reasons

    def _kept_support(self, verb: str) -> Support:
        if self.support is None:
            cause = f'{self.companion.value}. Put the right one beside it, named as it is with ".private" added. Or'
            if self.companion is Companion.PRESENT:
                cause = "they are left out of its companion file on request, and where they would be the pictures. So"
            raise InputError(
                f"This predictor has no examples, and cannot be {verb}: {cause} adapt again, to all the examples."
            )
        return self.support

    def __getattr__(self, name: str) -> Any:
        """Explains that a method of another type of label is missing."""
        if name.startswith("_") or name in dir(self):
            return object.__getattribute__(self, name)
        usable = " or ".join(each for each in dir(self) if each.startswith("predict"))
        raise OtherLabelError(f'{name} is not for labels of the type "{self.label_type}". Use {usable}.')

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.learner.name} on {self.learner.encoder.name}; {listed(self.classes)}>"

    def _repr_html_(self) -> str:
        encoder = self.scorer.encoder
        kind = encoder.schema.kind if encoder.schema else "array"
        lines = summary.of_predictor(type(self.target), kind, self.shots, self._about())
        return pd.Series(lines | {"Method": f"{self.learner.name} on {encoder.name}"}).to_frame().to_html(header=False)
