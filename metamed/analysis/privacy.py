"""Whether a model's own file holds a patient's data."""

from contextlib import suppress

import torch

from metamed.core.randomness import seeded
from metamed.scorers import Scorer
from metamed.scorers.support import Support
from tasksets.episode import Samples


def reasons_for_privacy(scorer: Scorer, support: Support) -> list[str]:
    """Why a predictor's parameters give single examples away. Empty if they are summaries of several patients."""
    reasons = {
        "its learner keeps each example's vector": bool(len(support.patient_rows)) and _keeps_examples(scorer, support),
        "a class has one patient, whose vector it holds": 1 in support.patients(scorer.learner.target).values(),
    }
    return [reason for reason, holds in reasons.items() if holds]


@torch.no_grad()
def _keeps_examples(scorer: Scorer, support: Support) -> bool:
    """Whether the learner's state grows with the examples. Its author has to declare nothing."""
    learner = scorer.learner

    def size(count: int) -> int:
        inputs = learner.to_device(support.inputs[torch.arange(count) % 2 % len(support.inputs)])
        y = learner.to_device((0.8 * torch.eye(2) + 0.1)[torch.arange(count) % 2])
        with seeded(0):
            return sum(each.numel() for each in learner.adapt(Samples(inputs, y)).values())

    sizes = {size(2), size(4)}
    with suppress(Exception):  # One example shows a state with room for just two, but no learner has to take so few.
        sizes.add(size(1))
    return len(sizes) > 1
