import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import class_means, cosines
from metamed.nn.inner import Parameters, autograd, call
from metamed.nn.layers import learned_log
from metamed.storage import prefixed, under
from tasksets.common.errors import InputError
from tasksets.episode import Samples


@register("pmf")
class PMF(Learner):
    """Pre-train, meta-train, fine-tune (Hu et al., 2022).

    A pretrained encoder is trained as a prototypical network with cosines. On a new task Adam then tunes all that is
    trainable, with changed copies of the examples as queries.

    Departures: a copy is changed by dropping some of its features, so that cached pictures and other inputs will do;
    the step size is given, not searched for; and there are fewer steps than the paper's 50.

    Args:
        inner_steps: Of fine-tuning. Training and its validation take none, as in the paper.
        inner_lr: Their size; by default a tenth of the encoder's in training.
        dropout: The proportion of a copy's features that are dropped.
    """

    traits = Traits(keeps_examples=False, deterministic=True, stackable=True, builds_early=True)

    def __init__(
        self, encoder: EncoderLike = None, *, inner_steps: int = 10, inner_lr: float | None = None, dropout: float = 0.5
    ) -> None:
        super().__init__(encoder)
        if min(inner_steps, inner_lr or 0) < 0 or not 0 <= dropout < 1:
            raise InputError("inner_steps and inner_lr must be at least 0, and dropout from 0 to below 1.")
        self.inner_steps, self.inner_lr, self.dropout = inner_steps, inner_lr, dropout

    def build(self, width: int) -> None:
        self.log_scale = learned_log(10.0)

    def adapt_in_training(self, support: Samples) -> State:
        return {"prototypes": class_means(self.encoder(support.inputs), support.y)}

    def adapt(self, support: Samples) -> State:
        weights = {name: each.detach().clone() for name, each in self.encoder.named_parameters() if each.requires_grad}
        if self.training or not weights:
            return self.adapt_in_training(support)
        optimizer = torch.optim.Adam(weights.values(), self.inner_lr or self.encoder.lr / 10)
        generator = torch.Generator().manual_seed(0)  # Its own, so that adapting twice gives one answer.

        def loss(weights: Parameters) -> Tensor:
            features = self._features(weights, support.inputs)
            copies = features * (torch.rand(features.shape, generator=generator) >= self.dropout).to(features)
            return self.target.loss(self.log_scale.exp() * cosines(copies, class_means(features, support.y)), support.y)

        with torch.no_grad():
            for _ in range(self.inner_steps):
                for name, gradient in autograd(loss)(weights).items():
                    weights[name].grad = gradient
                optimizer.step()
        optimizer.zero_grad()
        prototypes = class_means(self._features(weights, support.inputs), support.y)
        return {"prototypes": prototypes} | prefixed("encoder.", weights)

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self.log_scale.exp() * cosines(self._features(under("encoder.", state), inputs), state["prototypes"])

    def _features(self, weights: Parameters, inputs: Tensor) -> Tensor:
        return call(self.encoder, weights, inputs, running=True) if weights else self.encoder(inputs)
