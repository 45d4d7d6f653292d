"""Ordinary supervised training, for the baselines that do not meta-learn."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from metamed.learners.base import Learner
from metamed.modules import device_of
from tasksets.cohort import Cohort
from tasksets.episode import Episode


class Transfer(Learner):
    """Trains its encoder to tell all the training classes apart. An episode is no more than a batch to it."""

    def setup(self, cohort: Cohort) -> Self:
        known = self.record.facts.get("taught", [])
        if not set(cohort.classes) <= set(known):
            self.record.facts = self.record.facts | {"taught": list(cohort.classes)}
            if self.width:
                self.build(self.width)
        return super().setup(cohort)

    def build(self, width: int) -> None:
        count = max(1, len(self.record.facts.get("taught", [])))
        self.classifier = nn.Linear(width, count, device=device_of(self.prior), dtype=self.prior.weight.dtype)

    def loss(self, episode: Episode[Any]) -> Tensor:
        support, query = self.prepare(episode)
        to_taught = self.placed(self.target.encode(support.classes, self.record.facts["taught"]))
        scores = self.classifier(self.encoder(self.encoder.join(support.inputs, query.inputs)))
        return self.target.loss(scores, torch.cat([support.y, query.y]) @ to_taught)
