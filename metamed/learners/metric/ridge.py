import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.record import TrainingResults
from metamed.learners.traits import Traits
from metamed.nn.functional import ridge
from tasksets.episode import Samples

_CLEAR = 1.5  # Ratios of variances below this are too noisy to be compared.


@register("ridge")
class Ridge(Learner):
    """Ridge regression onto the labels, solved in closed form and differentiated through (Bertinetto et al., 2019).

    Departures: classes weigh equally, the intercept is free, and the learned penalty is relative to the variance of
    the support set's features. With no training, or after training across data sets, the support set also weighs the
    groups of features: in a new modality, the whole picture may matter, or only its middle.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, stackable=True, builds_early=True)
    sparse_labels = True

    @property
    def regresses(self) -> bool:
        return True

    def build(self, width: int) -> None:
        self.log_penalty = nn.Parameter(torch.tensor(self.encoder.ridge_penalty).log())
        self.log_scale = nn.Parameter(torch.tensor(0.0))

    def adapt(self, support: Samples) -> State:
        features, weights = self.encoder(support.inputs), self.target.weights(support.y)
        one_class_a_row = self.target.sides == 1
        scales = _scales(features.detach(), support.y, self.record.metadata) if one_class_a_row else None
        features = features if scales is None else features * scales
        weight, bias = ridge(features, self.target.least_squares_y(support.y), weights, self.log_penalty.exp())
        return {"weight": weight if scales is None else weight * scales[:, None], "bias": bias}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self.log_scale.exp() * (self.encoder(inputs) @ state["weight"] + state["bias"])


def _scales(features: Tensor, y: Tensor, record: TrainingResults) -> Tensor | None:
    """A factor for each feature, from the support set. It takes two classes, and a second example of one.

    Each run of features gets a variance in proportion to its squared length. Each group of runs is then scaled by the
    square of its variance between classes over that within, relative to the best group's.
    """
    if not record.groups or not 1 < y.shape[1] < len(y):
        return None
    (count, classes), centred = y.shape, features - features.mean(dim=0)
    widths, groups = torch.tensor(record.groups, device=features.device).T
    lengths = [width for width, _ in record.groups]
    sizes = y.sum(dim=0).to_dense().clamp(min=1e-6)
    between = ((y.T @ centred).square() / sizes[:, None]).sum(dim=0)
    by_feature = torch.stack([between, centred.square().sum(dim=0), features.square().sum(dim=0)])
    by_run = torch.stack([run.sum(dim=1) for run in by_feature.split(lengths, dim=1)], dim=1)

    between, total, _ = by_run @ functional.one_hot(groups).to(by_run)
    ratios = between / (total - between).clamp(min=1e-3 * total + 1e-12) * (count - classes) / (classes - 1)
    # A ratio grows with the shots, so beyond five it is taken back to what five would give.
    ratios = (1 + (ratios - 1) * min(1, 5 * classes / count)).clamp(min=_CLEAR)
    factors = (ratios / ratios.max()).square()[groups]
    if record.equalise:
        _, variances, squares = by_run
        factors = factors * (squares / variances.clamp(min=1e-6 * squares + 1e-12)).sqrt()
    return factors.repeat_interleave(widths, output_size=features.shape[1])
