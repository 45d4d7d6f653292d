"""The verb `pretrain`."""

import json
import math
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np
import torch

from metamed import storage
from metamed.backbones.sentences import DEFAULT_SENTENCES, published
from metamed.core import distributed
from metamed.core.modules import checksum, choose_device, evaluating, measure_norms, ordinary_autograd
from metamed.core.output import PathLike
from metamed.core.randomness import seeded
from metamed.encoders.base import vector_width
from metamed.encoders.choice import EncoderLike
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.self_supervised import PretrainingResults, SelfSupervised
from metamed.pretraining import outcome
from metamed.pretraining.batches import Batch, Pictures
from metamed.pretraining.network import trainable_network
from metamed.storage.provenance import save_fingerprints
from metamed.training.loop import Trainer
from metamed.training.run import Run, signature_of
from metamed.training.updates import Updates
from tasksets.cohort import Cohort
from tasksets.common.distortions import RECIPES, Distortion
from tasksets.common.errors import InputError, counted, unknown
from tasksets.common.text import as_strings
from tasksets.common.views import MODALITIES
from tasksets.fingerprints import Fingerprints
from tasksets.inputs.base import Rows

_FEWEST = 4  # Pictures in a batch.
_MOST_MEASURED = 1024  # Pictures from which statistics are estimated.
_HEAD_RATE = 3e-3


@distributed.together()
def pretrain(
    cohort: Cohort,
    objective: str | Mapping[str, float] = "simclr",
    *,
    encoder: EncoderLike = "conv4",
    augment: str | None = None,
    captions: str | None = None,
    sentences: str = DEFAULT_SENTENCES,
    steps: int = 1000,
    batch: int = 64,
    lr: float | None = None,
    run: PathLike | None = None,
    seed: int = 0,
    size: int | None = None,
    window: str | None = None,
    device: str | torch.device | None = None,
) -> SelfSupervised:
    """Train a network on pictures alone, and return it as a frozen encoder. The arguments are left as they were.

    Labels take no part. `evaluate` refuses these patients afterwards, so split the test patients off first.

    Args:
        objective: "simclr", "simclr-patient", "moco", "byol", "barlow", "vicreg", "rotation", "jigsaw" or
            "restoration"; for volumes "simclr-slices" or "order"; for pictures with text "captions". Or a sum such as
            "simclr+restoration", or weights by name.
        encoder: "conv4" or "resnet12", from random weights; a timm name, from its published ones; a trainable
            encoder or a module; or what `pretrain` returned, to go on from there.
        augment: The modality, which says what may change in a picture. By default only what is harmless in all.
        captions: For the objective "captions", the column with each picture's text, such as its report.
        sentences: The BERT that reads that text: its name on the Hugging Face hub, or a folder with its files.
        steps: Updates of the weights. With 0, only the statistics are estimated.
        batch: Pictures a step, in each process. A volume gives one slice at a time.
        lr: Adam's starting step size for the network; by default one that suits it.
        run: A folder for the log and checkpoints. The same call resumes from it.
        size, window: For a named encoder, the side that pictures are resized to, and the CT window, such as "lung".
        device: By default CUDA where present.
    """
    if find_spec("lightly") is None:
        raise InputError('pretrain needs lightly. Run pip install "lightly>=1.6".')
    from metamed.pretraining.objectives.base import WeightedSum
    from metamed.pretraining.objectives.names import OBJECTIVES

    weights = _weights(objective, OBJECTIVES)
    _check(cohort, weights, augment, steps, batch, lr)
    if ("captions" in weights) != bool(captions):
        raise InputError(
            'The objective "captions" and captions=, the name of a column of text, go together. Give both.'
        )
    texts = _caption_vectors(cohort, captions, sentences) if captions else None
    cohort, by_patient = cohort.without_labels(), "simclr-patient" in weights
    with seeded(seed), ordinary_autograd(device := choose_device(device)):
        network = trainable_network(encoder, cohort, size, window, seed).to(device)
        pictures = Pictures(cohort, network, texts)
        vector_width(network, pictures.sample)  # To refuse a network that does not fit them.
        for name in weights:
            if np.median(pictures.depths) < (fewest := OBJECTIVES[name].fewest_slices):
                raise InputError(f"{name} needs volumes of {fewest} slices or more, and most have fewer. Use simclr.")
        before = _measured(network, pictures, seed)
        module = WeightedSum(network, {name: OBJECTIVES[name](network, pictures) for name in weights}, weights)
    module.to(pictures.device)

    def item(index: int) -> Batch:
        rng = np.random.default_rng([seed, index])
        return Batch(pictures, pictures.choose(batch, rng, by_patient), RECIPES[augment], rng)

    plan: dict[str, Any] = {"objective": weights, "augment": augment, "steps": steps, "batch": batch, "lr": lr}
    plan |= {"seed": seed, "processes": distributed.size(), "samples": len(cohort)}
    settings = [storage.describe(network), plan, captions and checksum([pictures.captions])]
    plan["run"] = signature_of(network, settings, cohort) if run else ""
    groups = [
        {"params": [each for each in network.parameters() if each.requires_grad], "lr": lr or 3 * network.lr},
        {"params": list(module.heads.parameters()), "lr": _HEAD_RATE},
    ]
    with Run(run, plan["run"]).claimed() if run else nullcontext() as folder, ordinary_autograd(device):
        updates = Updates(groups, steps)
        Trainer(module, item, updates, steps, distributed.size(), seed, run=folder, callbacks=[module]).train()
        with seeded(seed):
            after = _measured(network, pictures, seed)
            frozen = _frozen(network, pictures, RECIPES[augment], seed)
        plan |= {"before": before, "after": after, "collapsed": outcome.collapsed(after)}
        frozen.record.metadata = PretrainingResults(**json.loads(json.dumps(plan, default=int)))
        frozen.fingerprints = network.fingerprints | Fingerprints.of(cohort)
        if run and distributed.leads():
            save_fingerprints(run, plan["run"], frozen.fingerprints)
    if plan["collapsed"]:
        warnings.warn(outcome.summary(plan), stacklevel=3)
    return frozen


def _weights(objective: str | Mapping[str, float], known: Mapping[str, type]) -> dict[str, float]:
    """The weight of each objective that was asked for, by name."""
    if isinstance(objective, str):
        objective = {name.strip().lower(): 1.0 for name in objective.split("+")}
    given = objective.values() if isinstance(objective, Mapping) else ()
    if not given or not all(isinstance(weight, Real) and 0 < float(weight) < math.inf for weight in given):
        raise InputError('Give the objective as "simclr", as "simclr+rotation", or as weights above 0 by name.')
    for name in set(objective) - set(known):
        raise unknown("objective", name, known)
    return {name: float(weight) for name, weight in objective.items()}


def _check(
    cohort: Cohort, weights: Mapping[str, float], augment: str | None, steps: int, batch: int, lr: float | None
) -> None:
    if not isinstance(cohort, Cohort) or cohort.kind not in PictureEncoder.kinds:
        raise InputError("pretrain takes a Cohort of pictures. Make one with Cohort.read or Cohort.from_arrays.")
    if steps < 0 or min(batch, len(cohort)) < _FEWEST or (lr is not None and not lr > 0):
        raise InputError(f"steps must be at least 0, batch and the cohort's size at least {_FEWEST}, and lr above 0.")
    if augment not in RECIPES:
        raise unknown("modality to augment", augment, MODALITIES)
    if "simclr-patient" in weights and not _FEWEST <= cohort.column("patient").nunique() < len(cohort):
        raise InputError(
            f"simclr-patient needs {_FEWEST} patients or more, some with several pictures. Give them with patient=, "
            "or use simclr."
        )
    if "rotation" in weights and RECIPES[augment].degrees == 180:
        warnings.warn(f"Pictures from {augment} have no up, so rotation has little to learn from.", stacklevel=4)


def _caption_vectors(cohort: Cohort, column: str, sentences: str) -> torch.Tensor:
    """A vector for each picture's text. They are centred, as reports have much in common."""
    if column not in cohort.table:
        raise unknown("column", column, cohort.table.columns)
    if (bare := (texts := as_strings(cohort.column(column))).isna()).any():
        raise InputError(
            f'The column "{column}" is empty for {counted(bare.sum(), "picture")}. Fill it in, or leave those out.'
        )
    vectors = published(str(sentences))(texts.tolist())
    return vectors - vectors.mean(dim=0)


def _sample_batches(pictures: Pictures, seed: int) -> list[Rows]:
    """Rows in batches of about equal size, the same each time."""
    rows = pictures.choose(_MOST_MEASURED, np.random.default_rng(seed))
    return np.array_split(rows, math.ceil(len(rows) / 64))


def _measured(network: PictureEncoder, pictures: Pictures, seed: int) -> dict[str, float]:
    """The `variety` of the network's vectors of plain pictures, to which its batch norms are first fitted."""
    load, batches = partial(pictures.load, rng=np.random.default_rng(seed)), _sample_batches(pictures, seed)
    measure_norms(network, map(load, batches))  # They have seen distorted pictures, or other data.
    with evaluating(network):
        return outcome.variety(torch.cat([network(load(rows)) for rows in batches[:8]]))


@torch.no_grad()
def _frozen(network: PictureEncoder, pictures: Pictures, recipe: Distortion, seed: int) -> SelfSupervised:
    """The network as a frozen encoder. Until `train` has classes to whiten by, a picture and its views make one."""
    rng = np.random.default_rng(seed)
    frozen = SelfSupervised.of(network, pictures.load(np.arange(2), rng))
    stacks = []
    for rows in _sample_batches(pictures, seed):
        batch = Batch(pictures, rows, recipe, rng)
        views = batch.pictures, batch.view(), batch.view()
        stacks.append(torch.stack(list(map(frozen.prepare_pixels, views)), dim=1))
    features = torch.cat(stacks).to(pictures.device)
    frozen.fit(features.flatten(0, 1), torch.arange(len(features), device=features.device).repeat_interleave(3))
    return frozen.eval()
