"""Choosing a few cases such that every case is like one of them."""

import numpy as np
from torch import Tensor

from metamed.analysis.arrays import Flags, Floats
from tasksets.inputs.base import Rows

_SWEEPS = 3  # The first makes the choices. Each further one makes every choice again, given the others.


def covering(vectors: Tensor, weights: Floats, patients: Rows, asked: Rows, count: int) -> list[int]:
    """Facility location (Wei et al., 2015): each choice most raises the likeness of all cases to their nearest choice.

    Likeness is the inner product about the mean. Unlike a distance it favours a clear case over a bland one, which
    finds more of a small class.

    Args:
        vectors: Those of the `n` candidates, and then those of the cases that are labelled already.
        weights: How much each candidate counts, both as a case to stand for and as a choice, `[n]`.
        patients: Each one's patient, as an index into `asked`.
        asked: How many cases of each patient are labelled. Those with the fewest are chosen from.
    """
    size = len(weights)
    centred = (vectors - vectors.mean(dim=0)).cpu().numpy()
    gram = centred @ centred.T  # NumPy sees that this is symmetric, and computes half of it.
    products = gram[:size].astype(float)
    lengths = gram.diagonal()
    likeness = products[:, :size]
    known = products[:, size:].max(axis=1, initial=products.min())
    covered = known.copy()
    turns = asked[patients].astype(float)
    gains = weights @ (likeness - covered[:, None]).clip(min=0)

    def copies(cases: slice | list[int]) -> Rows:
        return (2 * products[:, cases] >= (1 - 1e-5) * (lengths[:size, None] + lengths[cases])).sum(axis=1)

    def cover(rows: Flags, levels: Floats) -> None:
        """Few rows change with one choice, so the gains are corrected and not computed anew."""
        before, after = ((likeness[rows] - each[:, None]).clip(min=0) for each in (covered[rows], levels))
        gains[:] += weights[rows] @ (after - before)
        covered[rows] = levels

    def count_in(case: int, sign: int) -> None:
        turns[:] += sign * ((patients == patients[case]) + last * copies([case]))

    last = size + asked.max()  # More turns than any patient has: a copy of a chosen or labelled case comes last.
    turns += last * copies(slice(size, None))
    chosen: list[int] = []
    count = min(count, size)
    for _ in range(_SWEEPS * count):
        if len(chosen) == count:
            count_in(old := chosen.pop(0), -1)
            rows = likeness[:, old] >= covered
            cover(rows, np.maximum(known[rows], likeness[np.ix_(rows, chosen)].max(axis=1, initial=-np.inf)))
        waiting = turns.copy()
        waiting[chosen] = np.inf
        chosen.append(best := int(np.where(waiting == waiting.min(), weights * gains, -np.inf).argmax()))
        count_in(best, 1)
        rows = likeness[:, best] > covered
        cover(rows, likeness[rows, best])
    return chosen
