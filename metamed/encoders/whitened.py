"""What the encoders share whose vectors are fixed features, whitened."""

from torch import Tensor

from metamed.encoders.base import Encoder
from metamed.nn.whitening import Whitening


class Whitened(Encoder):
    """An encoder whose prepared inputs are vectors of several parts. It whitens them, and learns the parts' weights."""

    estimates, keeps_inputs = True, False
    lr, inner_lr, steps = 5e-3, 0.3, 100
    whitening: Whitening

    def scaled(self, inputs: Tensor) -> Tensor:
        """What is whitened of prepared inputs."""
        return inputs

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self.whitening.fit(self.scaled(inputs), labels)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.whitening.unit_parts(inputs, centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.whitening(self.scaled(inputs))
