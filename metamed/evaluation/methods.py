"""The learners that an evaluation compares: naming, training and describing them."""

from collections.abc import Mapping
from typing import Any

import torch

from metamed import storage
from metamed.core import distributed
from metamed.core.modules import device_of, seeded
from metamed.encoders.choice import EncoderLike
from metamed.evaluation.tasks.baselines import NAMES
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.training.train import kept_step, train
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed

Learners = dict[str, list[Learner]]  # A list under a name is several seeds.


def named(learner: Any, encoder: EncoderLike, window: str | None, device: str | torch.device | None) -> Learners:
    if not isinstance(learner, Mapping):
        listing = learner if isinstance(learner, list | tuple) else [learner]
        learner = {}
        for each in listing:
            learner.setdefault(getattr(each, "name", str(each)), []).append(each)

    def fresh(each: Learner | str) -> Learner:
        settled = isinstance(each, Learner) and each.width
        return fresh_learner(each, *((None, None) if settled else (encoder, window)), device).eval()

    learners = {
        str(name): [fresh(each) for each in (seeds if isinstance(seeds, list | tuple) else [seeds])]
        for name, seeds in learner.items()
    }
    if not learners or not all(learners.values()):
        raise InputError("There is no learner to evaluate. Give at least one.")
    if taken := set(learners) & set(NAMES):
        raise InputError(f"{listed(taken)} is the name of a baseline. Call the learner something else.")
    return learners


def each_of(learners: Learners) -> list[tuple[str, Learner]]:
    return [(name, learner) for name, seeds in learners.items() for learner in seeds]


def are_trained(learners: Learners) -> list[bool]:
    return [learner.trained for _, learner in each_of(learners)]


def known_to_all(learners: Learners) -> list[str]:
    return sorted(set.intersection(*(set(learner.known) for _, learner in each_of(learners))))


def ready(learners: Learners, cohort: Cohort, seed: int) -> list[str]:
    """Set up untrained learners once, and encode the cohort, so that bad inputs are named before any episode.

    Returns notes for the report.
    """
    notes = []
    for name, learner in each_of(learners):
        learner.set_target(cohort)
        if learner.prior.named and (met := sorted(set(learner.known) & set(cohort.classes))):
            notes.append(f'"{name}" met these classes in training: {listed(met)}.')
        if learner.width or not learner.settle_encoder(cohort).settles_on_support:
            with seeded(seed):
                learner.setup(cohort)
            if cohort.label_type != "mask":  # The few episodes need not meet every volume.
                distributed.preload(learner.encoder, cohort)
    return notes


def trained_on(learners: Learners, cohort: Cohort, seed: int, training: Mapping[str, Any]) -> Learners:
    return {
        name: [
            each if each.trained else train(cohort, each, seed=seed + n, device=device_of(each), **training)
            for n, each in enumerate(seeds)
        ]
        for name, seeds in learners.items()
    }


def described(learner: Learner) -> dict[str, Any]:
    training = learner.record.facts.get("training")
    parts = {"method": learner.name, "settings": storage.describe(learner.settings)["mapping"]}
    kept = {key: value for key, value in (training or {}).items() if key != "run"}
    return parts | {"encoder": storage.describe(learner.encoder), "training": kept, "kept": kept_step(training)}
