"""The learners and estimators that an evaluation compares: naming, training and describing them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import torch

from metamed import storage
from metamed.core import distributed
from metamed.core.modules import device_of
from metamed.core.randomness import seeded
from metamed.evaluation.baselines import NAMES
from metamed.evaluation.estimators import is_estimator
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.training.outcome import kept_step
from metamed.training.train import train
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed


@dataclass(frozen=True)
class Methods:
    """Copies of the learners, and scikit-learn's estimators, by name. A list under a name is several seeds.

    Attributes:
        training: Keywords for `train`.
    """

    learners: dict[str, list[Learner]]
    estimators: dict[str, list[Any]]
    training: dict[str, Any]

    @classmethod
    def of(
        cls, given: Any, training: Mapping[str, Any] | None, device: str | torch.device | None, seed: int
    ) -> "Methods":
        """From the keywords of `evaluate`."""
        options = {name: value for name, value in (training or {}).items() if value is not None}
        if taken := {"seed", "device", "run"} & set(options):
            raise InputError(f"evaluate sets {listed(taken)} for each training itself. Leave it out of training=.")
        encoder, window = options.pop("encoder", None), options.pop("window", None)

        def fresh(number: int, each: Learner | str) -> Learner:
            if isinstance(each, Learner) and each.width:
                return fresh_learner(each, device=device).eval()
            return fresh_learner(each, encoder, window, device, seed + number).eval()

        named = by_name(given)
        estimators = {name: seeds for name, seeds in named.items() if all(map(is_estimator, seeds))}
        learners = {name: seeds for name, seeds in named.items() if name not in estimators}
        # Estimators work on a learner's vectors, so by themselves they get the default one beside them.
        learners = learners or {"metamed ridge" if "ridge" in named else "ridge": ["ridge"]}
        return cls(
            {name: list(starmap(fresh, enumerate(seeds))) for name, seeds in learners.items()}, estimators, options
        )

    @property
    def each(self) -> list[tuple[str, Learner]]:
        return [(name, learner) for name, seeds in self.learners.items() for learner in seeds]

    @property
    def first(self) -> Learner:
        """The learner whose encoder the estimators and baselines use."""
        return self.each[0][1]

    @property
    def trained(self) -> bool:
        return all(learner.trained for _, learner in self.each)

    @property
    def known_to_any(self) -> list[str]:
        return [name for _, learner in self.each for name in learner.known]

    @property
    def known_to_all(self) -> list[str]:
        return sorted(set.intersection(*(set(learner.known) for _, learner in self.each)))

    def set_up(self, cohort: Cohort, seed: int, preload: bool) -> list[str]:
        """Set up untrained learners once, and with `preload` encode the cohort. Returns notes for the report."""
        notes = []
        for name, learner in self.each:
            learner.set_target(cohort)
            if learner.prior.named and (met := sorted(set(learner.known) & set(cohort.classes))):
                notes.append(f'"{name}" met these classes in training: {listed(met)}.')
            if learner.width or not learner.resolve_encoder(cohort).fits_on_support:
                with seeded(seed):
                    learner.setup(cohort)
                if preload:
                    distributed.preload(learner.encoder, cohort)
        return notes

    def trained_on(self, cohort: Cohort, seed: int, runs: Path | None = None) -> "Methods":
        """With the untrained learners trained. The seeds under a name count up from `seed`.

        With `runs`, each training has a run folder within it.
        """

        def trained(place: int, number: int, learner: Learner) -> Learner:
            run = runs and runs / f"{place}-{number}"
            return train(cohort, learner, seed=seed + number, run=run, device=device_of(learner), **self.training)

        learners = {
            name: [each if each.trained else trained(place, number, each) for number, each in enumerate(seeds)]
            for place, (name, seeds) in enumerate(self.learners.items())
        }
        return replace(self, learners=learners)

    def described(self) -> dict[str, list[dict[str, Any]]]:
        kept = f'Fitted to each support set, on the vectors of "{self.each[0][0]}".'
        return {name: list(map(described, seeds)) for name, seeds in self.learners.items()} | {
            name: [{"method": type(each).__name__, "settings": repr(each), "kept": kept} for each in seeds]
            for name, seeds in self.estimators.items()
        }


def by_name(given: Any) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    if isinstance(given, Mapping):
        named = {str(name): _listed(seeds) for name, seeds in given.items()}
    else:
        for each in _listed(given):
            name = type(each).__name__ if is_estimator(each) else getattr(each, "name", str(each))
            named.setdefault(name, []).append(each)
    if not named or not all(named.values()):
        raise InputError("There is no learner to evaluate. Give at least one.")
    if taken := set(named) & set(NAMES):
        raise InputError(f"{listed(taken)} is the name of a baseline. Call the learner something else.")
    return named


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def described(learner: Learner) -> dict[str, Any]:
    training = learner.record.metadata.training
    parts = {"method": learner.name, "settings": storage.describe(learner.settings)["mapping"]}
    kept = {key: value for key, value in (training or {}).items() if key != "run"}
    untold = "Fitted outside train, so its steps are not known." if learner.trained else "Not trained."
    summary = kept_step(training) if training else untold
    return parts | {"encoder": storage.describe(learner.encoder), "training": kept, "kept": summary}
