import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import State
from metamed.learners.traits import Traits
from metamed.learners.transfer import Transfer
from tasksets.episode import Samples


@register("logistic")
class Logistic(Transfer):
    """The plain transfer baseline: train on the common classes, then fit a logistic regression to the support set's
    features (Tian et al., 2020).

    Departure: classes weigh equally, and the features are scaled together to unit variance, not each to unit length.

    Args:
        penalty: On half the squared coefficients, beside the summed loss; the inverse of scikit-learn's `C`.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, builds_early=True)

    def __init__(self, encoder: EncoderLike = None, *, penalty: float = 0.1) -> None:
        super().__init__(encoder)
        self.penalty = penalty

    def adapt(self, support: Samples) -> State:
        features = self.encoder(support.inputs).detach()
        centre = features.mean(dim=0)
        centred = features - centre
        # The solution lies in the span of the examples, which is far smaller than the features' space.
        basis = torch.linalg.qr(centred.T).Q * (centred.square().sum(dim=1).mean() + 1e-8).rsqrt()
        x, y = (centred @ basis).cpu().double(), support.y.cpu().double()  # Apple's GPUs have no float64.
        weight, bias = torch.zeros_like(x.T @ y, requires_grad=True), torch.zeros_like(y[0], requires_grad=True)
        solver = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            solver.zero_grad()
            loss = self.target.loss(x @ weight + bias, y) + self.penalty * weight.square().sum() / (2 * len(x))
            loss.backward()
            return loss.detach()

        solver.step(objective)
        coefficients = basis @ self.to_device(weight.detach())
        return {"weight": coefficients, "bias": self.to_device(bias.detach()) - centre @ coefficients}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self.encoder(inputs) @ state["weight"] + state["bias"]
