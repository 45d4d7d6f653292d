import torch
from torch import Tensor

from metamed.core.modules import evaluating
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import State, balanced_sample
from metamed.learners.metric.ridge import Ridge
from metamed.learners.traits import Traits
from metamed.nn.fitted import Fitted
from metamed.nn.functional import principal_directions, ridge, squared_distances
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Samples

_MOST_DIRECTIONS, _MOST_NUMBERS = 16, 4_000_000  # Kept of a class, and of all.


class _Variation(Fitted):
    """Each training class's mean, and the directions `[classes, rank, d]` whose squares sum to its covariance."""

    means: Tensor
    directions: Tensor


@register("generated")
class GeneratedExamples(Ridge):
    """Further examples of a new class are drawn from the way that the nearest training classes vary (distribution
    calibration; Yang et al., 2021). Until it is trained, it is `Ridge`.

    Departures: the vectors have signs, so there is no Tukey transform; a class's covariance is kept as its main
    directions; the draws come in opposite pairs; and the classifier is a ridge regression.

    Args:
        generated: About how many examples are drawn in all.
        nearest: How many training classes lend each example their variation.
        pull: The share of the way that the draws' centre moves to those classes' mean. The paper's is 2/3.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, builds_early=True)

    def __init__(
        self, encoder: EncoderLike = None, *, generated: int = 100, nearest: int = 2, pull: float = 0.3
    ) -> None:
        super().__init__(encoder)
        if min(generated, nearest) < 1 or not 0 <= pull < 1:
            raise InputError("generated and nearest must be at least 1, and pull from 0 to below 1.")
        self.generated, self.nearest, self.pull = generated, nearest, pull

    def build(self, width: int) -> None:
        super().build(width)
        self.variation = _Variation("means", "directions")

    def fit_prior(self, cohort: Cohort) -> None:
        super().fit_prior(cohort)
        sample = balanced_sample(cohort, 2000)
        with evaluating(self):
            vectors, strata = self.embed(sample), self.target.strata(sample.column("label"))
        # Of a handful of patients, all directions together would give them away; half of them do not.
        ranks = (sample.column("patient").groupby(strata).nunique() - 1) // 2
        ranks = ranks[ranks > 0].nlargest(_MOST_NUMBERS // self.width)
        most = min(_MOST_DIRECTIONS, _MOST_NUMBERS // max(1, len(ranks) * self.width))
        means, directions = vectors.new_zeros(len(ranks), self.width), vectors.new_zeros(len(ranks), most, self.width)
        for place, (stratum, rank) in enumerate(ranks.items()):
            means[place] = (own := vectors[strata == stratum]).mean(dim=0)
            spread, axes = principal_directions(own - means[place], 2 * most)
            kept = (axes * spread).T[: min(rank, most)] / (len(own) - 1) ** 0.5
            directions[place, : len(kept)] = kept
        self.variation.means, self.variation.directions = means, directions

    def draws(self, features: Tensor) -> Tensor:
        """`[n, d]` to `[n, each, d]`. It has its own generator, so that adapting twice gives one answer."""
        means, directions = self.variation.means, self.variation.directions
        near = squared_distances(features, means).topk(min(self.nearest, len(means)), largest=False).indices
        shape = len(features), max(1, self.generated // (2 * len(features))), near.shape[1] * directions.shape[1]
        amounts = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(features) / near.shape[1] ** 0.5
        moves = torch.stack([each @ directions[own].flatten(0, 1) for each, own in zip(amounts, near, strict=True)])
        return features.lerp(means[near].mean(dim=1), self.pull)[:, None] + torch.cat([moves, -moves], dim=1)

    def adapt(self, support: Samples) -> State:
        if not self.variation.directions.numel() or 2 * len(support.y) > self.generated:
            return super().adapt(support)
        features = self.encoder(support.inputs)
        rows = torch.cat([features[:, None], self.draws(features)], dim=1)
        y, weights = (
            each.to_dense().repeat_interleave(rows.shape[1], dim=0)
            for each in (self.target.least_squares_y(support.y), self.target.weights(support.y) / rows.shape[1])
        )
        weight, bias = ridge(rows.flatten(0, 1), y, weights, self.log_penalty.exp())
        return {"weight": weight, "bias": bias}
