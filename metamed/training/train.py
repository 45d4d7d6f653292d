"""The verb `train`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from metamed import storage
from metamed.backbones.networks import Backbone
from metamed.core import distributed
from metamed.core.modules import RandomlyInitialised, device_of, ordinary_autograd, outside_frozen
from metamed.core.output import PathLike
from metamed.core.randomness import seeded
from metamed.encoders.choice import EncoderLike
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner, usual_learner
from metamed.nn.frozen import is_frozen
from metamed.pretraining.tuning import tune_network, tuning_method
from metamed.storage.provenance import save_fingerprints
from metamed.training import validation as held
from metamed.training.auxiliary import Auxiliary
from metamed.training.callbacks import Callback
from metamed.training.folds import Fold, FoldedLearner, class_folds, spans_data_sets, train_weights
from metamed.training.outcome import options_of, record_of_run, warn_if_untrained
from metamed.training.pooling import train_pooling
from metamed.training.run import Run, signature_of
from metamed.training.sites import learn_site_settings
from metamed.training.stages import StageRunner, parameter_groups
from metamed.training.updates import MakeOptimizer, MakeSchedule, precision_of
from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Names, names
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes
from tasksets.samplers.sites import SiteEpisodes

_USUAL_STEPS = 100  # With fewer `steps`, the stages before the learner's are shortened in proportion.


@distributed.together()
def train(
    data: Cohort | Episodes,
    learner: Learner | str | None = None,
    *,
    encoder: EncoderLike = None,
    episodes: Mapping[str, Any] | None = None,
    tune: bool | str = False,
    unlabelled: Cohort | None = None,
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
        tune: First tune the pretrained network on these pictures: True for all of it, "lora" or "blocks".
        unlabelled: More pictures of the modality, which join the contrastive loss of `tune`.
        steps: Updates in the learner's stage. By default one pass over given episodes, or a number that suits the
            encoder. Under 100, the stages of tuning and pooling shrink in proportion.
        batch: Episodes a step.
        lr: Adam's starting step size in the learner's stage; by default one that suits the encoder and the learner.
        optimizer: In place of Adam, in every stage: `optimizer(parameters)` returns one of torch's.
        schedule: `schedule(optimizer, steps)` returns one of torch's schedulers, which is stepped after every update.
            By default Adam decays by a cosine, and your own optimiser keeps its step size.
        precision: Of the loss's products: "float32", "bfloat16" or "float16". Weights, solves and validation stay in
            float32. By default that of a `torch.autocast` around the call.
        callbacks: Told of every step and validation, in every process. They may stop training.
        auxiliary: Columns of further labels, such as age and sex, to learn beside the episodes. Later inputs need none.
        validate: True holds out some of the data; or give a cohort; or False. Each stage keeps its starting weights
            unless a later step does better there by more than the noise.
        run: A folder for the log and checkpoints. The same call resumes from it.
        fewest_patients: What a class needs for the learner to know it afterwards. With 1, a class of one patient
            puts that patient's features into the model file.
        window: The named CT window for a default or named encoder, such as "lung".
        device: By default CUDA where present.
    """
    learner = learner or usual_learner(data if isinstance(data, Cohort) else as_episodes(data).cohort)
    learner = fresh_learner(learner, encoder, window, device, seed)
    batch = learner.batch if batch is None else batch
    _check(steps, batch, lr, optimizer, callbacks, validate)
    chosen_precision = precision_of(precision, device_of(learner))
    with ordinary_autograd(device_of(learner)), ExitStack() as stack:
        with seeded(seed):
            drawn = _episodes(data, episodes, seed, learner.sampler)
            refuse_leakage(cohort := _seen(drawn))
        with seeded(seed):
            learner.setup(cohort)
        learner.record.metadata = replace(learner.record.metadata, groups=[])  # Those of an earlier run may not fit.
        if steps is None:
            steps = learner.steps or learner.encoder.steps if isinstance(data, Cohort) else max(1, len(drawn) // batch)
        learns_features = bool(steps) and not drawn.made_up and not is_frozen(learner.encoder)
        tuning = tuning_method(tune, learner.encoder.tuning, unlabelled, learns_features)
        with seeded(seed):
            every_class = learns_features and bool(tuning or learner.encoder.token_readers())
            drawn, validation = _validation(learner, drawn, validate, seed, every_class)
        if unlabelled and validation and Fingerprints.of(validation.episodes.cohort).shared(unlabelled):
            raise InputError("unlabelled= has patients or pictures that are held out for validation. Leave those out.")

        plan: dict[str, Any] = {"steps": steps, "batch": batch, "lr": lr, "seed": seed, "episodes": options_of(drawn)}
        plan |= {"auxiliary": names(auxiliary) or None, "tune": tuning}
        cohorts = [cohort, *([validation.episodes.cohort] if validation else []), *([unlabelled] if unlabelled else [])]
        signature = _signature(learner, plan, cohorts) if run else ""
        folder = stack.enter_context(Run(run, signature).claimed()) if run else None
        stages = StageRunner(seed, folder, callbacks, optimizer, schedule, chosen_precision)
        further = Auxiliary(cohort, names(auxiliary)) if auxiliary else None
        effort = min(1, steps / _USUAL_STEPS)

        distributed.preload(learner.encoder, cohort)
        if tuning:
            plan["tuned_proportion"] = tune_network(stages, learner, drawn, tuning, unlabelled, effort)
            distributed.preload(learner.encoder, cohort)
        for reader in learner.encoder.token_readers() if learns_features else ():
            train_pooling(stages, learner, reader, drawn, validation, effort, further)
        validation = _train_learner(stages, learner, drawn, validation, steps, batch, lr, further)

        with seeded(seed):
            results = _estimates(learner, drawn, cohort, validation, seed)
        with seeded(seed):
            learner.fit(cohort, fewest_patients, drawn.made_up)
        plan |= record_of_run(stages, drawn, cohort, learner.fingerprints, validation)
        plan |= {"run": signature, "fewest_patients": fewest_patients}
        plan["scarce_classes"] = 0 if drawn.made_up else len(set(cohort.classes) - set(learner.known))
        results = json.loads(json.dumps(results | {"training": plan}, default=int))
        learner.record.metadata = replace(learner.record.metadata, **results)
        for other in (validate.labelled() if isinstance(validate, Cohort) else None, unlabelled):
            learner.fingerprints |= Fingerprints.of(other) if other else Fingerprints()
        if run and distributed.leads():
            save_fingerprints(run, signature, learner.fingerprints)
    warn_if_untrained(learner)
    return learner


def _validation(
    learner: Learner, drawn: Episodes, validate: Cohort | bool, seed: int, every_class: bool
) -> tuple[Episodes, held.Validation | None]:
    """The episodes to train on, and the validation."""
    if validate is False:
        return drawn, None
    drawn, validation = (
        held.hold_out(drawn, seed, every_class) if validate is True else (drawn, held.given(drawn, validate))
    )
    is_random = any(isinstance(part, RandomlyInitialised) and not is_frozen(part) for part in outside_frozen(learner))
    return drawn, replace(validation, random_start=is_random and not learner.trained)


def _train_learner(
    stages: StageRunner,
    learner: Learner,
    drawn: Episodes,
    validation: held.Validation | None,
    steps: int,
    batch: int,
    lr: float | None,
    auxiliary: Auxiliary | None,
) -> held.Validation | None:
    """Train the learner, and what is not frozen of its encoder. Returns the validation that was used."""
    with seeded(stages.seed):
        if stages.states:  # The earlier stages may have made the vectors longer.
            learner.build_for(learner.encoder.prepare(drawn.cohort.take([0, -1])))
        learner.fit_encoder(_seen(drawn))
        folds = class_folds(learner, drawn, stages.seed) if stages.states else []
    spared = []
    if folds and spans_data_sets(drawn):  # Weights that suit a few modalities harm the next.
        spared = learner.encoder.cross_fitted_parameters()
    elif folds:
        train_weights(stages, learner, folds, min(steps, _USUAL_STEPS), auxiliary)
    if folds and validation:
        validation = validation.cross_fitted(folds, drawn.cohort.classes)
    # With neither folds nor further labels the Trainer gets the learner itself, whose episodes it can stack.
    folded = FoldedLearner(learner, folds or [Fold(drawn, learner.encoder)], auxiliary)
    module, item = (folded, folded.draw) if folds or auxiliary else (learner, drawn.draw)
    stages.train("learner", module, item, parameter_groups(learner, lr, spared), steps, batch, learner, validation)
    return validation


def _estimates(
    learner: Learner, drawn: Episodes, cohort: Cohort, validation: held.Validation | None, seed: int
) -> dict[str, Any]:
    """The fields of `TrainingResults` that say how to adapt and calibrate."""
    results: dict[str, Any] = {"scales": [], "errors": [], "site_settings": {}, "groups": []}
    if not drawn.made_up:
        results |= validation.calibration(learner) if validation else {}
        results["site_settings"] = learn_site_settings(learner, _by_task(drawn, cohort), seed)
    if spans_data_sets(drawn):
        results["groups"] = learner.encoder.groups
    return results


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


def _signature(learner: Learner, plan: dict[str, Any], cohorts: list[Cohort]) -> str:
    parts = [type(learner).__name__, storage.describe(learner.settings), storage.describe(learner.encoder)]
    backbones = [part.digest for part in outside_frozen(learner) if isinstance(part, Backbone)]
    return signature_of(learner, [*parts, plan, backbones], *cohorts)
