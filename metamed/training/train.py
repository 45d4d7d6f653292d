"""The verb `train`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from metamed import storage
from metamed.core import distributed
from metamed.core.modules import RandomlyInitialised, device_of, ordinary_autograd, outside_frozen
from metamed.core.output import PathLike
from metamed.core.randomness import seeded
from metamed.encoders.choice import EncoderLike
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner, usual_learner
from metamed.storage.provenance import save_fingerprints
from metamed.training import validation as held
from metamed.training.auxiliary import Auxiliary, WithAuxiliary
from metamed.training.callbacks import Callback
from metamed.training.loop import Trainer
from metamed.training.pooling import PoolingTeacher
from metamed.training.run import Run, signature_of
from metamed.training.sites import learn_site_settings
from metamed.training.updates import MakeOptimizer, MakeSchedule, precision_of
from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Names, names
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes
from tasksets.samplers.sites import SiteEpisodes

_HANDFUL = 32


@distributed.together()
def train(
    data: Cohort | Episodes,
    learner: Learner | str | None = None,
    *,
    encoder: EncoderLike = None,
    episodes: Mapping[str, Any] | None = None,
    steps: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
    optimizer: MakeOptimizer | None = None,
    schedule: MakeSchedule | None = None,
    precision: str | torch.dtype | None = None,
    callbacks: Sequence[Callback] = (),
    auxiliary: Names | None = None,
    validate: Cohort | bool = True,
    run: PathLike | None = None,
    seed: int = 0,
    fewest_patients: int = 2,
    window: str | None = None,
    device: str | torch.device | None = None,
) -> Learner:
    """Meta-train, and return a new learner in eval mode. The arguments are left as they were.

    Args:
        data: A cohort, or episodes from one.
        learner: A name from `LEARNERS`, or an object. By default "ridge", and for ontology terms "differential".
        encoder: A name from `ENCODERS`, a timm name, or any module that gives one vector per input.
            By default one that suits the data.
        episodes: For a cohort, options of the sampler that suits its labels, such as `{"shots": 1}`.
            For a combined cohort, each episode is of one data set unless `within` says otherwise.
        steps: Updates of the weights. By default one pass over given episodes, or a number that suits the encoder.
        batch: Episodes a step.
        lr: Adam's starting step size; by default one that suits the encoder and the learner.
        optimizer: In place of Adam: `optimizer(parameters)` returns one of torch's.
        schedule: `schedule(optimizer, steps)` returns one of torch's schedulers, which is stepped after every update.
            By default Adam decays by a cosine, and your own optimiser keeps its step size.
        precision: Of the loss's products: "float32", "bfloat16" or "float16". Weights, solves and validation stay in
            float32. By default that of a `torch.autocast` around the call.
        callbacks: Told of every step and validation, in every process. They may stop training.
        auxiliary: Columns of further labels, such as age and sex, to learn beside the episodes. Later inputs need none.
        validate: True holds out classes, else a site, else patients; or give a cohort; or False. The starting
            weights are kept unless a later step does better there by more than the noise.
        run: A folder for the log and checkpoints. The same call resumes from it.
        fewest_patients: What a class needs for the learner to know it afterwards. With 1, a class of one patient
            puts that patient's features into the model file.
        window: The named CT window for a default or named encoder, such as "lung".
        device: By default CUDA where present.
    """
    learner = learner or usual_learner(data if isinstance(data, Cohort) else as_episodes(data).cohort)
    learner = fresh_learner(learner, encoder, window, device, seed)
    batch, precision = learner.batch if batch is None else batch, precision_of(precision, device_of(learner))
    _check(steps, batch, lr, optimizer, callbacks, validate)
    with ordinary_autograd(device_of(learner)), ExitStack() as stack:
        with seeded(seed):
            drawn = _episodes(data, episodes, seed, learner.sampler)
            refuse_leakage(cohort := _seen(drawn))
            validation = held.given(drawn, validate) if isinstance(validate, Cohort) else None
            if validate is True:
                drawn, validation = held.hold_out(drawn, seed)
        with seeded(seed):
            learner.setup(cohort)
        if steps is None:
            steps = (
                (learner.steps or learner.encoder.steps) if isinstance(data, Cohort) else max(1, len(drawn) // batch)
            )
        plan: dict[str, Any] = {"steps": steps, "batch": batch, "lr": lr, "seed": seed, "episodes": options_of(drawn)}
        plan |= {"auxiliary": names(auxiliary)} if auxiliary else {}
        signature = _signature(learner, plan, cohort, validation) if run else ""
        folder = stack.enter_context(Run(run, signature).claimed()) if run else None
        distributed.preload(learner.encoder, cohort)
        further = Auxiliary(cohort, names(auxiliary)) if auxiliary else None
        teacher = PoolingTeacher(learner, cohort, drawn.options.get("within"), seed, further)
        lessons = 0 if drawn.made_up else teacher.steps_for(steps)
        # The pooling sees the held-out rows only once validation is over.
        teacher.teach(_seen(drawn), lessons * 2 // 5 if validation else lessons)
        with seeded(seed):
            learner.fit_encoder(_seen(drawn))
        options: dict[str, Any] = {"run": folder, "callbacks": callbacks, "optimizer": optimizer, "schedule": schedule}
        module = WithAuxiliary(learner, further) if further else learner
        trainer = Trainer(module, drawn.draw, _groups(learner, lr), steps, batch, seed, precision=precision, **options)
        trainer.state.module = learner
        if validation:
            trainer.validate = partial(validation.scores, learner)
            trainer.margin = validation.noise if _has_a_start(learner) and learner.needs_evidence else 0.0
        state = trainer.train()

        plan |= {"ways": drawn.ways, "shots": drawn.shots, "samples": len(cohort), "run": signature}
        plan |= {"steps": state.step, "kept_step": state.kept_step, "held_out": validation and validation.held_out}
        plan |= {"validation": [{"step": step} | scores for step, scores in state.validation.items()]}
        with seeded(seed):
            facts: dict[str, Any] = {"scales": [], "errors": [], "site_settings": {}}
            if not drawn.made_up:
                facts |= validation.calibration(learner) if validation else {}
                facts["site_settings"] = learn_site_settings(learner, _by_task(drawn, cohort), seed)
        if teacher.steps:  # To begin only now would lengthen the vectors under the layers that were trained.
            teacher.teach(cohort, lessons - teacher.steps)
        plan |= {"pooling_steps": teacher.steps}
        facts["groups"] = learner.encoder.groups if teacher.within == "dataset" else []
        with seeded(seed):
            learner.fit(cohort, fewest_patients, drawn.made_up)
        scarce = 0 if drawn.made_up else len(set(cohort.classes) - set(learner.known))
        plan |= {"fewest_patients": fewest_patients, "scarce_classes": scarce, "label_type": cohort.label_type}
        results = json.loads(json.dumps(facts | {"training": plan}, default=int))
        learner.record.metadata = replace(learner.record.metadata, **results)
        if isinstance(validate, Cohort):
            learner.fingerprints |= Fingerprints.of(validate.labelled())
        if run and distributed.leads():
            save_fingerprints(run, signature, learner.fingerprints)
    return learner


def _has_a_start(learner: Learner) -> bool:
    """Whether its starting weights may be worth keeping. Those that a built-in network has just drawn are not.

    Nor do a handful of weights need defending, such as the default's one for each part: they cannot learn classes.
    """
    if sum(each.numel() for each in learner.parameters() if each.requires_grad) <= _HANDFUL:
        return False
    return learner.trained or not any(isinstance(part, RandomlyInitialised) for part in outside_frozen(learner))


def _seen(drawn: Episodes) -> Cohort:
    return drawn.cohort if drawn.made_up else drawn.cohort.labelled()


def _by_task(drawn: Episodes, cohort: Cohort) -> Cohort:
    """With site episodes by another column, such as the scanner, that column's values are the sites."""
    column = drawn.options["within"] if isinstance(drawn, SiteEpisodes) else "site"
    return cohort if column == "site" else cohort.with_column("site", cohort.column(column))


def _check(
    steps: int | None, batch: int, lr: float | None, optimizer: object, callbacks: object, validate: object
) -> None:
    if (steps is not None and steps < 0) or batch < 1 or (lr is not None and not lr > 0):
        raise InputError("steps must be at least 0, batch at least 1, and lr above 0.")
    if optimizer is not None and (lr is not None or not callable(optimizer)):
        raise InputError("Give optimizer= as a function, such as lambda weights: SGD(weights, lr=0.1), and no lr=.")
    if not isinstance(callbacks, Sequence) or not all(isinstance(each, Callback) for each in callbacks):
        raise InputError("callbacks takes a list of objects. Derive their classes from Callback.")
    if not isinstance(validate, Cohort | bool):
        raise InputError("validate takes True, False or a Cohort. Make one with cohort.split.")


def _episodes(data: Cohort | Episodes, options: Mapping[str, Any] | None, seed: int, sampler: Any) -> Episodes:
    if not isinstance(data, Cohort):
        if options:
            raise InputError(
                "The data is episodes already. Give their options to the sampler, and leave out episodes=."
            )
        return as_episodes(data)
    return usual_episodes(data.labelled(), {"seed": seed, **(options or {})}, sampler)


def _groups(learner: Learner, lr: float | None) -> list[dict[str, Any]]:
    in_encoder = {id(each) for each in learner.encoder.parameters()}
    trainable = [each for each in learner.parameters() if each.requires_grad]
    own_rate = learner.lr or learner.encoder.learner_lr or max(learner.encoder.lr, 1e-3)
    groups = [
        {"params": [each for each in trainable if id(each) in in_encoder], "lr": lr or learner.encoder.lr},
        {"params": [each for each in trainable if id(each) not in in_encoder], "lr": lr or own_rate},
    ]
    if not trainable:
        raise InputError("The learner has no trainable parameter. Unfreeze its encoder, or use adapt without training.")
    return [group for group in groups if group["params"]]


def _signature(learner: Learner, plan: dict[str, Any], cohort: Cohort, validation: held.Validation | None) -> str:
    parts = [type(learner).__name__, storage.describe(learner.settings), storage.describe(learner.encoder)]
    cohorts = [cohort, validation.episodes.cohort] if validation else [cohort]
    return signature_of(learner, [*parts, plan, getattr(learner.encoder, "extractor_key", "")], *cohorts)


def options_of(episodes: Episodes) -> dict[str, Any]:
    """The sampler's options as JSON. A function stands by its name."""
    return {name: storage.describe(value) for name, value in episodes.options.items()}
