"""Tuning a pretrained network on the training classes, before the episodes. It is `train`'s first stage."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim.lr_scheduler import LambdaLR

from metamed.backbones.networks import Backbone
from metamed.core import distributed
from metamed.core.logged import logged
from metamed.core.modules import clone, device_of, evaluating
from metamed.core.randomness import seeded
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.extractors import Pooled
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.encoders.pictures.tuned import Tuned
from metamed.learners import Learner, Ridge
from metamed.learners.base import balanced_sample
from metamed.nn.tuning import add_low_rank, last_blocks
from metamed.pretraining.batches import Batch, Pictures
from metamed.pretraining.objectives.base import Step
from metamed.pretraining.objectives.simclr import SimCLR
from metamed.pretraining.patches import with_larger_patches
from metamed.training.stages import StageRunner
from metamed.training.validation import Validation, hold_out_classes
from tasksets.cohort import Cohort
from tasksets.common.distortions import RECIPES
from tasksets.common.errors import InputError
from tasksets.samplers.base import Episodes

_NETWORK_LR = {"all": 3e-5, "blocks": 1e-4, "lora": 5e-4}
_HEAD_LR = 1e-3
_PLANS = {"cpu": (600, 16), "cuda": (300, 64)}  # Steps, and pictures a step. Each picture is seen in two views.
_PROPORTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)  # Of the tuned network.
_MOST_COMPARED = 400  # Pictures on each side, when the two networks are compared.


def tuning_method(asked: bool | str, of_encoder: str | None, unlabelled: Cohort | None, possible: bool) -> str | None:
    """What to tune: "all", "blocks", "lora", or None for nothing."""
    if asked not in (True, False, *_NETWORK_LR):
        raise InputError(f'tune={asked!r} is none of True, "lora" and "blocks".')
    if asked and not possible:
        raise InputError("tune= needs labelled pictures, steps above 0, and an encoder that is not frozen.")
    method = asked if isinstance(asked, str) else (of_encoder if possible else None) or ("all" if asked else None)
    if unlabelled is not None and not method:
        raise InputError("unlabelled= joins the tuning of a network. Give tune=True, or leave it out.")
    return method


def tune_network(
    stages: StageRunner, learner: Learner, episodes: Episodes, method: str, unlabelled: Cohort | None, effort: float
) -> float:
    """Give the learner an encoder with a tuned network, and return that network's proportion of the weight.

    The first third of the steps leaves some classes out, on which the proportion is chosen. The rest have them all.
    """
    proportion = 0.5

    def tune(encoder: Pretrained, cohort: Cohort) -> Encoder:
        nonlocal proportion
        steps, batch = _PLANS.get(device_of(encoder).type, _PLANS["cuda"])
        with seeded(stages.seed):
            module = _Tuning(encoder, cohort, unlabelled, learner, method)
            held = hold_out_classes(episodes, stages.seed)
        run = _Run(stages.with_defaults(_warm_cosine, _precision(encoder)), module, learner, episodes, batch)
        third = math.ceil(effort * steps / 3)
        if held:
            others = cohort.take(np.isin(cohort.rows, held[0].cohort.rows))
            run.train(others, third)
            proportion = _best_proportion(encoder, module.frozen(encoder), others, held[1], cohort)
        if not proportion:
            encoder.trainable = "pooling"
            return encoder
        run.train(cohort, 2 * third if held else 3 * third)
        tuned, encoder.trainable = module.frozen(encoder), "pooling"
        joined = tuned if proportion == 1 else Tuned(encoder, tuned, proportion).to(device_of(encoder))
        joined.schema, joined.fingerprints = encoder.schema, encoder.fingerprints
        return joined

    learner.encoder = learner.encoder.with_tuned_network(episodes.cohort.labelled(), tune)
    return proportion


class _Network(nn.Module):
    """A trainable copy of an encoder's network, which gives the means of its maps at the depths that are read."""

    def __init__(self, encoder: Pretrained, method: str) -> None:
        super().__init__()
        _, self.network = with_larger_patches(encoder.recipe, encoder.backbone.built())
        if method != "all":
            self.network.requires_grad_(False)
        for name in last_blocks(self.network) if method == "blocks" else ():
            self.network.get_submodule(name).requires_grad_()
        if method == "lora":
            add_low_rank(self.network)
        self._stages = encoder._stages
        self._read = encoder.recipe.stages(self._stages)
        self._pooled = Pooled(tuple((stage, pool) for stage in self._stages for pool in ("mean", "centre")))
        self.last_width = 2 * encoder.recipe.shapes[-1][0]

    def train(self, mode: bool = True) -> "_Network":
        """It stays in eval mode, since a few distorted pictures would spoil the statistics of its batch norms."""
        return super().train(False)

    def forward(self, pictures: Tensor) -> Tensor:
        # On a CPU, the backward pass of torch's fused attention would take a third of the time.
        with sdpa_kernel(SDPBackend.MATH) if pictures.is_cpu else nullcontext():
            maps = self._read(self.network, pictures)
        return self._pooled(dict(zip(self._stages, maps, strict=True)))


class _Tuning(nn.Module):
    """A network under two losses: a linear head's on the labels, and SimCLR's, which keeps what other classes need."""

    def __init__(self, encoder: Pretrained, cohort: Cohort, unlabelled: Cohort | None, learner: Learner, method: str):
        super().__init__()
        self.cohort, self.method, self.network = cohort, method, _Network(encoder, method).eval()
        self.pictures = Pictures(cohort, encoder)
        self.unlabelled = Pictures(unlabelled, encoder) if unlabelled else None
        labels = cohort.column("label")
        self.strata = learner.target.strata(labels)
        self.y = learner.target.encode(labels, learner.target.outputs(labels)).to(self.pictures.device)
        self.classifier = nn.Linear(self.network.last_width, self.y.shape[1])
        self.contrast = SimCLR(self.network, self.pictures)
        self.to(self.pictures.device)

    def loss(self, batches: list[Batch]) -> Tensor:
        steps = [Step(self.network, batch) for batch in batches]
        scores, y = (
            self.classifier(steps[0].vectors[:, -self.network.last_width :]),
            self.y[batches[0].rows].repeat(2, 1),
        )
        if self.cohort.label_type == "class":
            supervised = functional.cross_entropy(scores, y, label_smoothing=0.1)
        else:
            supervised = functional.mse_loss(scores, (y - self.y.mean(dim=0)) / self.y.std(dim=0).clamp(min=1e-6))
        contrastive = torch.stack([self.contrast(step) for step in steps]).mean()
        return logged("labels", supervised) + logged("contrastive", contrastive)

    def frozen(self, like: Pretrained) -> Pretrained:
        """A new encoder like the original, around a frozen copy of the network as it now is."""
        recipe, network = with_larger_patches(like.recipe, like.backbone.built())
        with torch.no_grad():
            for name, weight in network.named_parameters():
                weight.copy_(attrgetter(name)(self.network.network))  # Under LoRA, the attribute has the change added.
        tuned = clone(like)
        tuned.trainable, tuned.pooling = "pooling", None
        tuned._hold(recipe, Backbone(network))
        return tuned


@dataclass
class _Run:
    """The stages of tuning, with batches that are balanced by class."""

    stages: StageRunner
    module: _Tuning
    learner: Learner
    episodes: Episodes
    batch: int

    def train(self, part: Cohort, steps: int) -> None:
        module, seed = self.module, [self.stages.seed, len(self.stages.states)]
        rows = np.flatnonzero(np.isin(module.cohort.rows, part.rows))
        chances = 1 / np.bincount(module.strata[rows])[module.strata[rows]]
        modality = self.episodes.options.get("augment")
        distortion = RECIPES[modality if isinstance(modality, str) else None]

        def item(index: int) -> list[Batch]:
            rng = np.random.default_rng([*seed, index])
            chosen = rng.choice(rows, min(self.batch, len(rows)), replace=False, p=chances / chances.sum())
            batches = [Batch(module.pictures, chosen, distortion, rng)]
            if module.unlabelled:
                batches.append(
                    Batch(module.unlabelled, module.unlabelled.choose(self.batch // 2, rng), distortion, rng)
                )
            return batches

        groups: list[dict[str, Any]] = [
            {
                "params": [each for each in module.network.parameters() if each.requires_grad],
                "lr": _NETWORK_LR[module.method],
            },
            {"params": [*module.classifier.parameters(), *module.contrast.parameters()], "lr": _HEAD_LR},
        ]
        self.stages.train("tuning", module, item, groups, steps, distributed.size(), self.learner)


def _best_proportion(original: Pretrained, tuned: Pretrained, seen: Cohort, held: Validation, cohort: Cohort) -> float:
    """The tuned network's proportion under which ridge regression does best on classes it has not seen.

    It is 0 unless another is clearly better: where the original already tells those classes apart, tuning can only
    lose what harder ones need.
    """
    rows = cohort.take(np.isin(cohort.rows, held.episodes.cohort.rows))
    validation = Validation.like(held.episodes, balanced_sample(rows, _MOST_COMPARED), held.held_out)
    joined = Tuned(clone(original), tuned, 0.5)
    learner = Ridge(joined).to(device_of(original))
    learner.fit_encoder(balanced_sample(seen, _MOST_COMPARED))
    accuracies = {}
    with evaluating(learner):
        for proportion in _PROPORTIONS:
            joined.proportion = proportion
            accuracies[proportion] = validation.scores(learner)[1]
    # Episodes are counted by their patients, since a few classes would never be evidence enough.
    by_patients = replace(validation, new_classes=False)
    better = [each for each in _PROPORTIONS if by_patients.beats(accuracies[each], accuracies[0])]
    return max(better, key=lambda each: sum(accuracies[each]), default=0.0)


def _warm_cosine(optimizer: torch.optim.Optimizer, steps: int) -> LambdaLR:
    """A warm-up over a tenth of the steps, and a cosine decay."""
    return LambdaLR(
        optimizer, lambda step: min(1, 10 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2
    )


def _precision(encoder: Pretrained) -> torch.dtype:
    """bfloat16 where the device has instructions for it."""
    if device_of(encoder).type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
    return torch.bfloat16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else torch.float32
