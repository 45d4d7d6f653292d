"""Running a function of prepared inputs a few at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from metamed.learners.base import Learner

# A batch of about so many numbers stays in the processor's cache, which saves a quarter of the time on wide vectors.
_NUMBERS, _FEWEST_ROWS = 2**21, 64


@torch.no_grad()
def in_batches(learner: Learner, function: Callable[[Tensor], Tensor], prepared: Tensor) -> Tensor:
    """The function's results `[n, ...]`. It gets each batch on the learner's device."""
    rows = min(learner.batch_rows, max(_FEWEST_ROWS, _NUMBERS // max(1, prepared.shape[1:].numel())))
    return torch.cat([function(learner.to_device(part)) for part in prepared.split(rows)])
