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
from metamed.analysis import attribution, neighbours, ranking
from metamed.analysis.privacy import reasons_for_privacy
from metamed.analysis.review import Review
from metamed.analysis.rules import RuleList, distil
from metamed.core.modules import clone, seeded
from metamed.core.output import PathLike
from metamed.learners.base import Learner
from metamed.learners.novelty import Novelty
from metamed.learners.saving import private_parts, stored_learner
from metamed.scorers import SCORERS, Scorer
from metamed.scorers.options import AdaptOptions, Prevalence, as_prevalence, as_renaming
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

    @classmethod
    def adapted(
        cls, learner: Learner, support: Support, options: AdaptOptions, cohorts: Iterable[Cohort] = ()
    ) -> "Predictor":
        target, known = learner.target, learner.known if options.keep_known else []
        shots = support.shots(target, target.output_names(support.labels, known, support.pool is not None))
        scorer = next(each for each in SCORERS.values() if each.suits(learner, options))
        predictor = cls(scorer.fit(learner, support, shots, options), options, support, tuple(cohorts))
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

    def predict(self, x: Any) -> Any:
        """For each input, the likeliest class; or a number, a list of findings, or a mask.

        Numbers come as one array. A volume's mask is a `Volume`, and a picture's an array `[height, width]`.
        """
        return self.target.answer(self, self.target.run(self, self.read(x)))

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

    def instance_scores(self, x: Any) -> list[NDArray[np.float64]]:
        """For each bag, `[instances, classes]`: the logits, or the number, that each instance would get by itself."""
        return attribution.instance_scores(self.scorer, self.read(x))

    def rules(self, x: Any, most: int = 5) -> RuleList:
        """A list of at most so many readable rules that imitates this predictor on rows of a table."""
        return distil(self, self._read_for("rules", x), most)

    def unusual(self, x: Any) -> NDArray[np.bool_]:
        """True for each input that is unlike anything in the support set or in training. Ignore its prediction."""
        cohort = self._read_for("unusual", x)
        return (
            self.scorer.map(partial(self._novelty.unusual, self.scorer.encoder), cohort, checked=False).bool().numpy()
        )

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
        return Review.of(self, self._kept_support("reviewed"), self._held_out(most_folds=25))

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
        return self.adapted(learner, support, options, (*self.cohorts, more_support))

    def save(self, path: PathLike, updatable: bool = True, *, run: PathLike | None = None) -> None:
        """Write the model file, which `load` opens offline, and beside it the companion file, for its owner alone.

        Args:
            updatable: Keep the examples' features in the companion file, unless those are the pictures themselves.
            run: A folder for a further copy of the hashes by which `evaluate` knows the patients seen.
        """
        scorer = self.scorer
        values = stored_learner(self.learner) | prefixed("state.", scorer.state)
        values |= {"scorer": scorer.name, "shots": scorer.shots} | prefixed("labels.", scorer.label_statistics)
        values |= {"options": asdict(self.options), "prevalence": self.prevalence}
        values |= prefixed("calibration.", vars(self.calibration))
        if "unusual" in self.target.offers:
            values |= prefixed("novelty.", dict(self._novelty.named_buffers()))
        if updatable and self.support and not scorer.encoder.keeps_inputs:
            values |= prefixed("support.", self.support.stored())
        if run:
            values["run"] = secrets.token_hex(8)
            save_fingerprints(run, values["run"], self.fingerprints)
        write_model(path, Stored("predictor", values), self.fingerprints, self._reasons_for_privacy)

    @classmethod
    def restored(cls, stored: Stored, learner: Learner, unit_digests: Any) -> "Predictor":
        values, kept = stored.values, stored.under("support.")
        state = {name: learner.to_device(value) for name, value in stored.under("state.").items()}
        scorer = SCORERS[values["scorer"]](learner, values["shots"], state, stored.under("labels."))
        predictor = cls(
            scorer, AdaptOptions(**values["options"]), Support.restored(kept, unit_digests) if kept else None
        )
        # These follow from the support set, which may be absent.
        vars(predictor).update(
            prevalence=values["prevalence"],
            calibration=Calibration(**stored.under("calibration.")),
            _novelty=Novelty(**{name: learner.to_device(each) for name, each in stored.under("novelty.").items()}),
            _reasons_for_privacy=values["private"],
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
        return self.target.calibrate(self, partial(self._held_out, most_folds=5), self.learner.record.facts)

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
    def _novelty(self) -> Novelty:
        support, learner = self._kept_support("checked"), self.learner
        if not support.labels:
            return learner.novelty
        with torch.no_grad():
            vectors = learner.encoder.plain_vectors(learner.to_device(support.inputs))
        return learner.novelty.with_support(vectors, self.target.strata(support.labels), support.units)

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
