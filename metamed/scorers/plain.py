"""The learner by itself."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from metamed.learners.base import State
from metamed.scorers.base import Scorer
from metamed.scorers.pool import with_negatives, with_pool
from metamed.scorers.support import Support
from metamed.storage import prefixed, under


class PlainScorer(Scorer):
    """The learner's own scores, as its target decodes them. A pool first becomes softly labelled examples."""

    name = "plain"

    def fitted_state(self, support: Support) -> State:
        learner = self.learner
        examples = support.samples(learner, self.classes, learner.sparse_labels)
        if not self.options.keep_known:  # Without their names, what training knew of the classes takes no part.
            examples = replace(examples, classes=("",) * len(self.shots))
        if examples.unlabelled is not None and examples.y.any(dim=0).all():
            examples = with_pool(learner, examples, self.options.pool_method)
        elif examples.unlabelled is not None:
            examples = with_negatives(learner, examples)
        statistics = self.target.support_statistics(learner, examples)
        own = learner.adapt(self.target.encode_targets(learner, statistics, examples)) if len(examples.y) else {}
        return prefixed("statistics.", statistics) | prefixed("learner.", own)

    def logits(self, inputs: Tensor) -> Tensor:
        own = under("learner.", self.state)
        statistics = under("statistics.", self.state)
        scores = self.learner.score(own, inputs) if own or not statistics else None
        return self.target.decode(self.learner, statistics, inputs, scores)

    def expected_scale(self) -> float | None:
        """That of validation's episodes, between those with fewer and with more shots."""
        if not (by_shots := self.learner.record.metadata.scales):
            return None
        shots, scales = np.log(by_shots).T
        return float(np.exp(np.interp(np.log(np.mean(list(self.shots.values())).clip(1)), shots, scales)))
