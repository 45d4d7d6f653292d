"""Cross-fitting: episodes of classes that the encoder's statistics were not fitted to.

Whitening makes its own classes far easier to tell apart than new ones will be. On those, a learner would learn to be
too sure, and the weights of the encoder's parts would have nothing to correct.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from metamed.core import distributed
from metamed.core.modules import clone
from metamed.encoders.base import Encoder
from metamed.learners.base import Learner, balanced_sample
from metamed.learners.choice import with_encoder
from metamed.training.auxiliary import Auxiliary, with_auxiliary
from metamed.training.stages import StageRunner, parameter_groups
from tasksets.common.errors import InputError
from tasksets.episode import Episode
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes

_MOST_FOLDS, _MOST_FITTED_ROWS = 3, 1000
_SHOTS, _QUERIES = 2, 10  # Few shots keep episodes of two or three classes from being too easy.


class Fold(NamedTuple):
    """Episodes of some classes, and a copy of the encoder that shares its parameters and is fitted to the others."""

    episodes: Episodes
    encoder: Encoder


def spans_data_sets(episodes: Episodes) -> bool:
    """Whether each episode is from one of several data sets, which share no class."""
    return isinstance(episodes, ClassEpisodes) and bool(episodes.class_groups())


def class_folds(learner: Learner, episodes: Episodes, seed: int) -> list[Fold]:
    """Up to three folds of two classes or more, or one for each data set. Fewer than four classes give none."""
    if not isinstance(episodes, ClassEpisodes):
        return []
    cohort, classes = episodes.cohort, sorted(set(episodes.cohort.classes) - set(episodes.left_out))
    if not (groups := episodes.class_groups()):
        count, shuffled = min(_MOST_FOLDS, len(classes) // 2), np.random.default_rng(seed).permutation(classes)
        groups = [shuffled[first::count].tolist() for first in range(count)]
    folds = []
    for group in groups if len(groups) > 1 else ():
        with suppress(InputError):  # These classes share too many patients, or no site, to make episodes.
            others, own = cohort.split(classes=group)
            own_episodes = episodes.fitting(own)
            own_episodes.draw(0)
            encoder = clone(learner.encoder, sharing=learner.encoder.parameters())
            with_encoder(learner, encoder).fit_encoder(balanced_sample(others, _MOST_FITTED_ROWS))
            folds.append(Fold(own_episodes, encoder))
    return folds


def train_weights(
    stages: StageRunner, learner: Learner, folds: list[Fold], steps: int, auxiliary: Auxiliary | None
) -> None:
    """The stage in which the learner's loss trains the weights of the encoder's vectors, and its stretch.

    It needs no validation, since its episodes are held out already. Anything with more freedom could overfit those few
    classes: so it trains a copy of the learner's own layers and drops it, and leaves the rest of the encoder alone.
    """
    weights = learner.encoder.cross_fitted_parameters()
    frozen = [each.requires_grad_() for each in weights if not each.requires_grad]
    small = [fold._replace(episodes=fold.episodes.smaller(_SHOTS, _QUERIES)) for fold in folds]
    module = FoldedLearner(clone(learner, sharing=[learner.encoder]), small, auxiliary)
    of_encoder, *of_learner = parameter_groups(module.learner, None)
    groups = [of_encoder | {"params": weights}, *of_learner]
    stages.train("weights", module, module.draw, groups, steps, distributed.size(), module.learner)
    for parameter in frozen:
        parameter.requires_grad_(False)


class FoldedLearner(nn.Module):
    """A learner whose episodes come from each fold in turn, each through that fold's encoder."""

    def __init__(self, learner: Learner, folds: list[Fold], auxiliary: Auxiliary | None) -> None:
        super().__init__()
        self.learner, self._folds, self._auxiliary = learner, folds, auxiliary

    def draw(self, index: int) -> tuple[Encoder, Episode[Any]]:
        fold = self._folds[index % len(self._folds)]
        return fold.encoder, fold.episodes.draw(index)

    def loss(self, item: tuple[Encoder, Episode[Any]]) -> Tensor:
        encoder, episode = item
        return with_auxiliary(with_encoder(self.learner, encoder), self._auxiliary)(episode)
