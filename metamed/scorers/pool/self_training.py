from torch import Tensor

from metamed.scorers.pool.steps import ROUNDS, ridge_scores, surest


def self_training(vectors: Tensor, y: Tensor) -> Tensor:
    """A classifier labels the inputs that it is surest of, and is fitted again with them (Yarowsky, 1995).

    Departures: the classifier is a ridge regression whatever the learner, for speed; a guess weighs half an example;
    and an input's affinity is the number of rounds that chose it.
    """
    chosen = votes = y.new_zeros(len(vectors) - len(y), y.shape[1])
    for number in range(1, ROUNDS + 1):
        chosen = surest(ridge_scores(vectors, y, chosen / 2), number)
        votes = votes + chosen
    return votes
