"""Ordinary supervised training, for the baselines that do not meta-learn."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamed.core.modules import device_of
from metamed.learners.base import Learner
from metamed.targets.classes import one_hot
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Episode


class Transfer(Learner):
    """Trains its encoder to tell all the training classes apart. An episode is no more than a batch to it."""

    def setup(self, cohort: Cohort) -> Self:
        self.set_target(cohort)
        outputs = self.target.outputs(self.target.examples(self, cohort).column("label").dropna())
        if not set(outputs) <= set(self.record.metadata.outputs):
            self.record.metadata = replace(self.record.metadata, outputs=outputs)
            if self.width:
                self._build_anew(self.width)
        return super().setup(cohort)

    def build(self, width: int) -> None:
        count = max(1, len(self.record.metadata.outputs)) * self.target.sides
        self.classifier = nn.Linear(width, count, device=device_of(self.prior), dtype=self.prior.weight.dtype)

    def loss(self, episode: Episode[Any]) -> Tensor:
        support, query = self.prepare(episode)
        if not set(support.classes) <= set(taught := self.record.metadata.outputs):
            raise InputError(f'"{self.name}" trains on fixed classes, and these episodes make theirs up. Use another.')
        to_taught, y = self.to_device(one_hot(support.classes, taught)), torch.cat([support.y, query.y])
        scores = self.classifier(self.encoder(self.encoder.join(support.inputs, query.inputs)))
        return self.target.supervised_loss(scores, y, to_taught)
