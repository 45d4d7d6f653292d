import torch
from torch import Tensor

from metamed.nn.functional import cosines
from metamed.targets.weights import balancing

PENALTY = 0.5
POOL_WEIGHTS = (0.0, 0.1, 0.3, 1.0)  # Of the whole pool's loss, beside the examples'. It grows by stages.
_STEPS = 60  # A stage.


def s3vm(vectors: Tensor, y: Tensor) -> Tensor:
    """A support vector machine whose margin keeps clear of the unlabelled inputs too (Joachims, 1999).

    It descends on `PENALTY / 2 * |W|² + Σ weight * max(0, 1 - margin)² / 2`, a margin being a row's score for its class
    less that for each other class. An unlabelled input's class is its highest, and its affinity its least margin.
    As in Chapelle and Zien (2005), the vectors are centred and there is no bias, so that no class takes the whole pool.
    """
    kernel = cosines(vectors, vectors)
    scores = (kernel @ coefficients(kernel, y))[len(y) :]
    return (scores - scores.topk(2, dim=1).values[:, 1:]).clamp(min=0)


def coefficients(kernel: Tensor, y: Tensor) -> Tensor:
    """`[n + m, classes]`, such that the scores are `kernel @ coefficients`."""
    count, classes = y.shape
    found = y.new_zeros(len(kernel), classes)
    one_hot = torch.eye(classes).to(y)
    pool = len(kernel) - count
    for pool_weight in POOL_WEIGHTS:
        weights = torch.cat([balancing(y), y.new_full((pool,), pool_weight * count / pool)])[:, None] / (classes - 1)
        # The loss curves by no more than this, so that every step descends.
        curvature = PENALTY + classes * torch.linalg.matrix_norm(weights.sqrt() * kernel * weights.sqrt().T)
        for _ in range(_STEPS):
            scores = kernel @ found
            own = one_hot[torch.cat([y, scores[count:]]).argmax(dim=1)]
            short = (1 - (scores * own).sum(dim=1, keepdim=True) + scores).clamp(min=0) * (1 - own)
            found = found - (PENALTY * found + weights * (short - own * short.sum(dim=1, keepdim=True))) / curvature
    return found
