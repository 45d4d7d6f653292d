"""The stage in which the learner's own loss trains an encoder's pooling of patch tokens.

The pooling is frozen afterwards, so its vectors are cached, and adapting never pays for the tokens.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from metamed.backbones.encode import encode
from metamed.backbones.layout import Part
from metamed.backbones.networks import weights_digest
from metamed.core import distributed
from metamed.core.modules import clone, evaluating
from metamed.core.randomness import seeded
from metamed.encoders.base import Encoder, TokenReader
from metamed.encoders.pictures.pooling import FromTokens, PoolingConfig, TokenPooling
from metamed.learners.base import Learner, balanced_sample
from metamed.learners.choice import with_encoder
from metamed.nn.functional import unit
from metamed.nn.whitening import LENGTH
from metamed.training.auxiliary import Auxiliary, with_auxiliary
from metamed.training.folds import spans_data_sets
from metamed.training.stages import StageRunner
from metamed.training.validation import Validation
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.episode import Episode
from tasksets.samplers.base import Episodes

_PICTURES_FOR_COMPONENTS = 240
_ROUGH_ROOT = 3  # So few iterations of the matrix root train as well as eight.
_FEWEST_CLASSES = 4  # Fewer are trained for as long.


def train_pooling(
    stages: StageRunner,
    learner: Learner,
    reader: TokenReader,
    episodes: Episodes,
    validation: Validation | None,
    effort: float,
    auxiliary: Auxiliary | None,
) -> None:
    """Train the reader's pooling, with a copy of the learner that sees the pooled vectors alone.

    Args:
        effort: The proportion of the usual number of steps to take.
    """
    encoder, config, cohort = reader.encoder, reader.encoder.config, episodes.cohort.labelled()
    # Within one modality, the learned pooling leaves nothing for the fixed one to add.
    if not spans_data_sets(episodes):
        encoder.fixed_pooling = None
    sample = balanced_sample(cohort, _PICTURES_FOR_COMPONENTS)
    with seeded(stages.seed):
        if not encoder.pooling:
            extractor = encoder.make_extractor()
            tokens = encode(reader.pictures_of(sample), extractor, parts=["tokens"], device=extractor.device)
            encoder.add_pooling().find_components(tokens.unflatten(1, extractor.layout["tokens"].shape))
        module = _PoolingStage(learner, reader, sample, auxiliary)
    classes = max(2, len(learner.target.outputs(cohort.column("label"))))
    steps = round(effort * min(config.steps_per_class * max(classes, _FEWEST_CLASSES), config.most_steps))
    groups = [
        {"params": list(module.pooling.covariance.requires_grad_().parameters()), "lr": config.lr},
        {"params": [module.pooling.centre_prior.requires_grad_()], "lr": 10 * config.lr},  # It has far to go.
        {"params": [each for each in module.learner.parameters() if each.requires_grad], "lr": learner.lr or config.lr},
    ]
    small = episodes.smaller(config.examples, config.examples)
    stages.train("pooling", module, small.draw, groups, steps, distributed.size(), module.learner, validation)
    # What few classes teach is too narrow to help others, so the fixed vectors then keep more of the weight.
    module.pooling.freeze(most_weight=config.weight * (classes - 1) / classes)


class _PoolingStage(nn.Module):
    """The pooling with the learner that it serves.

    Attributes:
        mean: A running mean of the pooled vectors, which stands in for the whitening that follows this stage.
    """

    mean: Tensor

    def __init__(self, learner: Learner, reader: TokenReader, sample: Cohort, auxiliary: Auxiliary | None) -> None:
        super().__init__()
        self.pooling: TokenPooling = reader.encoder.pooling
        self._config: PoolingConfig = reader.encoder.config
        self._pictures_of = reader.pictures_of
        shape, key = (len(self.pooling.radii), self.pooling.rank), weights_digest({"": self.pooling.basis})
        part = Part(shape, torch.float16, key)
        self._components = FromTokens(reader.encoder.make_extractor(), self.pooling.components, part, on_disk=False)
        self.register_buffer("mean", self.pooling.basis.new_zeros(self.pooling.width))
        self._centre, self._kept = self.mean, torch.ones_like(self.mean)
        with torch.no_grad():
            self.mean += self._pooled(balanced_sample(sample, 32), None).mean(dim=0)

        self.learner = clone(with_encoder(learner, Encoder()))
        self.learner.encoder = _PooledVectors(self.vectors, learner.encoder)
        self.learner.target, self.learner.width = type(learner.target)().to(self.mean), 0
        with evaluating(self):
            self.learner.build_for(self.vectors(sample.take([0, -1])))
        self._loss = with_auxiliary(self.learner, auxiliary)

    def loss(self, episode: Episode[Any]) -> Tensor:
        # An episode's examples and queries must be centred alike, and lack the same features.
        self._centre, self._kept = self.mean.clone(), torch.rand_like(self.mean) >= self._config.dropout
        return self._loss(episode)

    def vectors(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The cohort's pooled vectors, with their gradient."""
        pooled = self._pooled(cohort, views)
        if not self.learner.training:
            return LENGTH * unit(pooled - self.mean)
        self.mean.lerp_(pooled.detach().mean(dim=0).to(self.mean), 0.05)
        return LENGTH * unit((pooled - self._centre) * self._kept)

    def _pooled(self, cohort: Cohort, views: Sequence[View] | None) -> Tensor:
        pooling, part = self.pooling, self._components.layout["learned"]
        tokens = encode(self._pictures_of(cohort), self._components, views, device=self.mean.device)
        prior = -pooling.centre_prior * pooling.radii
        return pooling.covariance(tokens.unflatten(1, part.shape).to(self.mean), prior, _ROUGH_ROOT)


class _PooledVectors(Encoder):
    """An encoder whose `prepare` does all the work, so that even a learner with an inner loop pools only once."""

    def __init__(self, vectors: Any, whole: Encoder) -> None:
        super().__init__()
        self.settings, self.prepare, self.schema = {}, vectors, whole.schema  # type: ignore[method-assign]
        self.lr, self.inner_lr = whole.lr, whole.inner_lr

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs

    def _save_to_state_dict(self, *args: Any) -> None:
        raise InputError('The learner of the pooling stage cannot be saved. Save it when state.stage == "learner".')
