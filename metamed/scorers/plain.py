"""The learner by itself."""

import numpy as np
from torch import Tensor

from metamed.learners.base import Learner, State
from metamed.scorers.base import Scorer
from metamed.scorers.options import AdaptOptions
from metamed.scorers.pool import with_negatives, with_pool
from metamed.scorers.support import MANY_CLASSES, Support
from metamed.storage import prefixed, under


class PlainScorer(Scorer):
    """The learner's own scores, as its target decodes them. A pool first becomes softly labelled examples."""

    name = "plain"

    @classmethod
    def fitted_state(cls, learner: Learner, support: Support, classes: list[str], options: AdaptOptions) -> State:
        sparse, target = learner.sparse_labels and len(classes) > MANY_CLASSES, learner.target
        examples = support.samples(learner, classes, options.keep_known, sparse)
        if examples.unlabelled is not None and examples.y.any(dim=0).all():
            examples = with_pool(learner, examples, options.pool_method)
        elif examples.unlabelled is not None:
            examples = with_negatives(learner, examples)
        statistics = target.support_statistics(learner, examples)
        own = learner.adapt(target.encode_targets(learner, statistics, examples)) if len(examples.y) else {}
        return prefixed("statistics.", statistics) | prefixed("learner.", own)

    def logits(self, inputs: Tensor) -> Tensor:
        own, statistics = under("learner.", self.state), under("statistics.", self.state)
        scores = self.learner.score(own, inputs) if own or not statistics else None
        return self.learner.target.decode(self.learner, statistics, inputs, scores)

    def expected_scale(self) -> float | None:
        """That of validation's episodes, between those with fewer and with more shots."""
        if not (by_shots := self.learner.record.metadata.scales):
            return None
        shots, scales = np.log(by_shots).T
        return float(np.exp(np.interp(np.log(np.mean(list(self.shots.values())).clip(1)), shots, scales)))
