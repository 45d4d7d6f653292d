from collections.abc import Sequence

from torch import Tensor

from metamed.scorers.pool.steps import ROUNDS, ridge_scores, surest


def co_training(vectors: Tensor, y: Tensor, widths: Sequence[int] | None = None) -> Tensor:
    """Two classifiers see a view of the inputs each, and label the surest for each other (Blum and Mitchell, 1998).

    The views are parts of the vectors, of these `widths`, such as a picture's and its columns'. By default they are
    the two halves, which for a pretrained network are its shallower and its deeper layers. Departures: those of
    `self_training`; and an input's affinity is the product of the two views' last scores.
    """
    views = vectors.split(list(widths), dim=1) if widths else vectors.tensor_split(2, dim=1)
    guessed = [y.new_zeros(len(vectors) - len(y), y.shape[1])] * 2
    for number in range(ROUNDS + 1):
        scores = [ridge_scores(view, y, guesses / 2) for view, guesses in zip(views, guessed, strict=True)]
        guessed = [surest(each, number + 1) for each in reversed(scores)]
    return scores[0].clamp(min=0) * scores[1].clamp(min=0) * surest(scores[0] + scores[1], ROUNDS + 1)
