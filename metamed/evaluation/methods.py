"""The learners and estimators that an evaluation compares: building, training and describing them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from sklearn.base import BaseEstimator

from metamed import storage
from metamed.core.modules import device_of
from metamed.evaluation.naming import by_name, made
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.training.outcome import kept_step
from metamed.training.train import train
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed


@dataclass
class Methods:
    """Copies of the learners, and scikit-learn's estimators, by name. A list under a name is several seeds.

    Attributes:
        training: Keywords for `train`.
    """

    learners: dict[str, list[Learner]]
    estimators: dict[str, list[Any]]
    training: dict[str, Any]

    @classmethod
    def of(cls, given: Any, training: Mapping[str, Any], device: str | torch.device | None, seed: int) -> "Methods":
        """The methods that the keywords of `evaluate` ask for."""
        options = dict(training)
        if taken := {"seed", "device", "run"} & set(options):
            raise InputError(f"evaluate sets {listed(taken)} for each training itself. Leave it out of training=.")
        encoder, window = options.pop("encoder", None), options.pop("window", None)

        def fresh(own_seed: int, each: Learner) -> Learner:
            if each.width:
                return fresh_learner(each, device=device).eval()
            return fresh_learner(each, made(encoder, own_seed), window, device, own_seed).eval()

        named = by_name(given, seed)
        estimators = {name: seeds for name, seeds in named.items() if isinstance(seeds[0], BaseEstimator)}
        learners = {name: seeds for name, seeds in named.items() if name not in estimators}
        # Estimators work on a learner's vectors, so by themselves they get the default one beside them.
        learners = learners or by_name({"metamed ridge" if "ridge" in named else "ridge": "ridge"}, seed)
        if options.keys() != training.keys() and all(each.width for seeds in learners.values() for each in seeds):
            raise InputError("The learners have their encoders already. Leave encoder and window out of training=.")
        learners = {name: list(map(fresh, count(seed), seeds)) for name, seeds in learners.items()}
        return cls(learners, estimators, options)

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

    def trained_on(self, cohort: Cohort, seed: int, runs: Path | None = None) -> "Methods":
        """With the untrained learners trained. The seeds under a name count up from `seed`.

        With `runs`, which is for the seeds of one name, each training has a run folder within it.
        """

        def trained(own_seed: int, learner: Learner) -> Learner:
            if learner.trained:
                return learner
            run = runs and runs / str(own_seed)
            return train(cohort, learner, seed=own_seed, run=run, device=device_of(learner), **self.training)

        learners = {name: list(map(trained, count(seed), seeds)) for name, seeds in self.learners.items()}
        return replace(self, learners=learners)

    def described(self) -> dict[str, list[dict[str, Any]]]:
        kept = f'Fitted to each support set, on the vectors of "{self.each[0][0]}".'
        return {name: list(map(described, seeds)) for name, seeds in self.learners.items()} | {
            name: [{"method": type(each).__name__, "settings": repr(each), "kept": kept} for each in seeds]
            for name, seeds in self.estimators.items()
        }


def described(learner: Learner) -> dict[str, Any]:
    """A learner's settings and training, for a report. `kept` says in a sentence which weights it has."""
    training = {key: value for key, value in learner.record.metadata.training.items() if key != "run"}
    untold = "Fitted outside train, so its steps are not known." if learner.trained else "Not trained."
    return {
        "method": learner.name,
        "settings": storage.describe(learner.settings)["mapping"],
        "encoder": storage.describe(learner.encoder),
        "training": training,
        "kept": kept_step(training) if training else untold,
        "untrained": training["kept_step"] == 0 if training else not learner.trained,
    }
