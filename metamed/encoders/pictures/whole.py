"""A pretrained network that episodes train as a whole."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from metamed.backbones.recipes import Recipe
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.pretrained import Pretrained


@register("pretrained-whole")
class WholeNetwork(Pretrained):
    """What `Pretrained(trainable=True)` gives: the network itself, whose own pooled output is the vector."""

    retired = True  # It has no name of its own in the manual.
    estimates, keeps_inputs = False, True
    inner_lr, steps = 1e-3, 300

    # Nothing is frozen, so it is used as any other picture encoder is.
    make_extractor, prepare, preload = PictureEncoder.make_extractor, PictureEncoder.prepare, PictureEncoder.preload
    prepare_pixels, prepare_tensor = PictureEncoder.prepare_pixels, Encoder.prepare_tensor
    feature_maps, plain_vectors = Encoder.feature_maps, Encoder.plain_vectors
    token_readers, with_tuned_network = Encoder.token_readers, Encoder.with_tuned_network

    def after_construction(self) -> None:
        """Load given weights at once, so that an optimiser can be made of its parameters."""
        super().after_construction()
        self.lr, self.learner_lr = 2e-5, None
        if self._origin.weights:
            self.setup_from_tensor(torch.empty(0))

    def setup_from_tensor(self, inputs: Tensor) -> Self:
        if not self.is_built:
            self._hold(*self._origin.trainable(self.size))
        return self

    def _restored(self, weights: Mapping[str, Tensor]) -> tuple[Recipe, Any]:
        return self._origin.restored(self.size, self.settings["recipe"])

    def _build(self) -> None:
        """No layer follows the network."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self.backbone(self.recipe.stages().normalised(inputs))

    def tokens(self, inputs: Tensor) -> Tensor:
        return self.recipe.stages([len(self.recipe.shapes) - 1])(self.backbone, inputs)[0].flatten(2).mT
