import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import evaluating
from metamed.encoders.pictures.self_supervised import stages
from metamed.pretraining.batches import Pictures
from metamed.pretraining.objectives.base import HIDDEN, Objective, Step

_GRID, _MASKED, _NOISE = 8, 0.4, 0.05
_MOST_SIDE = 32  # Of the patch that one position restores.


class Restoration(Objective):
    """Restore a picture whose squares are partly masked and whose pixels are noisy (Vincent et al., 2010).

    Each position of the network's last map gives its own patch, as in SimMIM (Xie et al., 2022). The loss is the
    share of the pixels' variance that is left unexplained.
    """

    def __init__(self, network: nn.Module, pictures: Pictures) -> None:
        super().__init__(network, pictures)
        sample = pictures.sample
        with evaluating(network):
            _, depth, _, positions = stages(network, sample)[-1].shape
        side = min(sample.shape[-1] // positions, _MOST_SIDE)
        self.head = nn.Sequential(
            nn.Conv2d(depth, HIDDEN, 1),
            nn.ReLU(),
            nn.Conv2d(HIDDEN, sample.shape[1] * side**2, 1),
            nn.PixelShuffle(side),
        )

    def forward(self, step: Step) -> Tensor:
        whole = step.batch.view()
        mean = whole.mean(dim=(0, 2, 3), keepdim=True)
        masked = functional.interpolate(step.batch.uniform(1, _GRID, _GRID), whole.shape[2:]) < _MASKED
        noise = _NOISE * 12**0.5 * (step.batch.uniform(*whole.shape[1:]) - 0.5)
        restored = self.head(stages(step.network, torch.where(masked, mean, whole + noise))[-1])
        wanted = functional.adaptive_avg_pool2d(whole - mean, restored.shape[2:])
        return functional.mse_loss(restored, wanted / wanted.std().clamp(min=1e-3))
