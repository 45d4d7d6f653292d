from torch import Tensor

from metamed.scorers.pool.steps import highest, ridge_scores

_ROUNDS = 3
_MORE = 4  # How many more inputs each class may take with each round.


def self_training(vectors: Tensor, y: Tensor) -> Tensor:
    """A classifier labels the inputs that it is surest of, and is fitted again with them (Yarowsky, 1995).

    Departures: the classifier is a ridge regression whatever the learner, for speed; a guess weighs half an example;
    and an input's affinity is the number of rounds that chose it.
    """
    chosen = votes = y.new_zeros(len(vectors) - len(y), y.shape[1])
    for number in range(1, _ROUNDS + 1):
        scores = ridge_scores(vectors, y, chosen / 2)
        chosen = (highest(scores, _MORE * number) & highest(scores.T, 1).T).to(y)
        votes = votes + chosen
    return votes
