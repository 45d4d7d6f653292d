"""The verb `train`."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from metamed import storage
from metamed.core import distributed
from metamed.core.modules import seeded
from metamed.core.output import PathLike
from metamed.encoders.choice import EncoderLike
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.storage.provenance import save_fingerprints
from metamed.training import validation as held
from metamed.training.loop import Trainer
from metamed.training.run import Run, signature_of
from metamed.training.sites import learn_trust
from tasksets.audit import give_aways
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes
from tasksets.samplers.sites import SiteEpisodes


@distributed.together()
def train(
    data: Cohort | Episodes,
    learner: Learner | str = "ridge",
    *,
    encoder: EncoderLike = None,
    episodes: Mapping[str, Any] | None = None,
    steps: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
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
        learner: A name from `LEARNERS`, or an object.
        encoder: A name from `ENCODERS`, a timm name, or any module that gives one vector per input.
            By default one that suits the data.
        episodes: For a cohort, options of the sampler that suits its labels, such as `{"shots": 1}`.
        steps: Updates of the weights. By default one pass over given episodes, or a number that suits the encoder.
        batch: Episodes a step.
        lr: Adam's starting step size; by default one that suits the encoder and the learner.
        validate: True holds out classes, else a site, else patients; or give a cohort; or False. The weights that
            do best there are kept, the starting ones included.
        run: A folder for the log and checkpoints. The same call resumes from it.
        fewest_patients: What a class needs for the learner to know it afterwards. With 1, a class of one patient
            puts that patient's features into the model file.
        window: The named CT window for a default or named encoder, such as "lung".
        device: By default CUDA where present.
    """
    learner = fresh_learner(learner, encoder, window, device)
    batch = learner.batch if batch is None else batch
    if not isinstance(validate, Cohort | bool):
        raise InputError("validate takes True, False or a Cohort. Make one with cohort.split.")
    if isinstance(data, Cohort):
        drawn = usual_episodes(data.labelled(), {"seed": seed, **(episodes or {})})
    elif episodes:
        raise InputError("The data is episodes already. Give their options to the sampler, and leave out episodes=.")
    else:
        drawn = as_episodes(data)
        steps = max(1, len(drawn) // max(1, batch)) if steps is None else steps
    cohort = _seen(drawn)
    _check(cohort, steps, batch, lr)
    validation = held.given(drawn, validate) if isinstance(validate, Cohort) else None
    if validate is True:
        drawn, validation = held.hold_out(drawn, seed)

    with seeded(seed):
        learner.setup(cohort)
    steps = learner.encoder.steps if steps is None else steps
    plan: dict[str, Any] = {"steps": steps, "batch": batch, "lr": lr, "seed": seed, "episodes": drawn.options}
    signature = _signature(learner, plan, cohort, validation) if run else ""
    with Run(run, signature).claimed() if run else nullcontext() as folder:
        distributed.preload(learner.encoder, cohort)
        with seeded(seed):
            learner.fit_encoder(_seen(drawn))
        measure = partial(validation.scores, learner) if validation else None
        trainer = Trainer(learner, drawn.draw, _groups(learner, lr), steps, batch, seed, measure, folder)
        trainer.train()

        plan |= {"ways": drawn.ways, "shots": drawn.shots, "samples": len(cohort), "run": signature}
        by_class = cohort.label_type == "class" and not drawn.made_up
        scarce = (cohort.table.groupby("label").patient.nunique() < fewest_patients).sum() if by_class else 0
        plan |= {"fewest_patients": fewest_patients, "scarce_classes": scarce, "label_type": cohort.label_type}
        plan |= {"kept_step": trainer.kept_step, "held_out": validation and validation.held_out}
        plan |= {"validation": [{"step": step} | scores for step, scores in trainer.validation.items()]}
        with seeded(seed):
            facts = {"training": plan, "scales": [], "errors": [], "trust": {}}
            if validation and not drawn.made_up:
                facts |= validation.calibration(learner)
            if by_class:
                facts["trust"] = learn_trust(learner, _by_task(drawn, cohort), seed)
            learner.record.facts = learner.record.facts | json.loads(json.dumps(facts, default=int))
            learner.fit(cohort, fewest_patients, drawn.made_up)
        if isinstance(validate, Cohort):
            learner.fingerprints |= Fingerprints.of(validate.labelled())
        if run and distributed.leads():
            save_fingerprints(run, signature, learner.fingerprints)
    return learner


def kept_step(training: dict[str, Any] | None) -> str:
    """Which weights a learner has, in a sentence, from its `record.facts["training"]`."""
    if not training:
        return "Not trained."
    kept = f"Kept step {training['kept_step']} of {training['steps']}"
    count = training["scarce_classes"]
    scarce = f" It does not know {counted(count, 'class', 'classes')} of too few patients." if count else ""
    accuracy = {each["step"]: each["accuracy"] for each in training["validation"]}
    if not accuracy:
        return f"{kept}, without validation.{scarce}"
    start, best = (
        f"a mean error of {-value:.3g}" if training["label_type"] == "number" else f"{value:.1%}"
        for value in (accuracy[0], accuracy[training["kept_step"]])
    )
    before = f" ({start} at step 0)" if training["kept_step"] else ", which no later step beat"
    return f"{kept}: {best} on {training['held_out']} held out{before}.{scarce}"


def _seen(drawn: Episodes) -> Cohort:
    return drawn.cohort if drawn.made_up else drawn.cohort.labelled()


def _by_task(drawn: Episodes, cohort: Cohort) -> Cohort:
    """With site episodes by another column, such as the scanner, that column's values are the sites."""
    column = drawn.options["within"] if isinstance(drawn, SiteEpisodes) else "site"
    return cohort if column == "site" else cohort.with_column("site", cohort.column(column))


def _check(cohort: Cohort, steps: int | None, batch: int, lr: float | None) -> None:
    if (steps is not None and steps < 0) or batch < 1 or (lr is not None and not lr > 0):
        raise InputError("steps must be at least 0, batch at least 1, and lr above 0.")
    if reasons := give_aways(cohort):
        columns = " ".join(
            f'Column "{name}" gives the label away: {reason.rstrip(".")}.' for name, reason in reasons.items()
        )
        raise InputError(f"{columns} Read the cohort with ignore= to leave it out, or name it in features= to keep it.")


def _groups(learner: Learner, lr: float | None) -> list[dict[str, Any]]:
    in_encoder = {id(each) for each in learner.encoder.parameters()}
    trainable = [each for each in learner.parameters() if each.requires_grad]
    own_rate = learner.lr or max(learner.encoder.lr, 1e-3)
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
    return signature_of(learner, [*parts, plan, getattr(learner.encoder, "stem_key", "")], *cohorts)
