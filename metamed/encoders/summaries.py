"""What the encoders of signals, notes and slides share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from metamed.core.modules import device_of
from metamed.encoders.whitened import Whitened
from metamed.nn.fitted import Fitted, tensor_to_json
from metamed.nn.whitening import Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View


@dataclass(frozen=True)
class SummaryMetadata:
    """What `Summary.initialise` finds. An encoder adds its own fields in a subclass.

    Attributes:
        parts: The length of each part of a summary. It is empty until the encoder has seen data.
    """

    parts: list[int] = field(default_factory=list)


class Summary(Whitened, Fitted):
    """Reduces an input of any size to one vector of several parts, which it whitens.

    A subclass writes `initialise` and `summarise`. With no training, it takes its statistics from the support set.
    """

    metadata: SummaryMetadata = SummaryMetadata()

    def __init__(self, shrinkage: float, *buffers: str) -> None:
        Fitted.__init__(self, *buffers)
        self.shrinkage = shrinkage

    def initialise(self, cohort: Cohort) -> SummaryMetadata:
        """The encoder's metadata, from the first data that it sees."""
        raise NotImplementedError

    def summarise(self, cohort: Cohort) -> Tensor:
        """The vector of each input, `[n, sum(parts)]`."""
        raise NotImplementedError

    def build(self) -> None:
        """Create the layers that follow from the metadata."""
        self.whitening = Whitening(self.metadata.parts, self.shrinkage)

    @property
    def fits_on_support(self) -> bool:
        return True

    def setup(self, cohort: Cohort) -> None:
        if not self.metadata.parts:
            self.check_kind(cohort)
            device = device_of(self)
            self.metadata = self.initialise(cohort)
            self.build()
            self.to(device)

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        inputs = super().setup_from_support(support, earlier)
        # As classes of one example each, they are centred and no direction is damped.
        self.fit(inputs.to(self.whitening.log_weights), torch.arange(len(inputs), device=device_of(self)))
        return inputs

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        if not self.metadata.parts and tensor_to_json(state[prefix + "_extra_state"]).get("parts"):
            self.set_extra_state(state[prefix + "_extra_state"])
            self.build()
            self.to(state[prefix + "whitening.log_weights"].dtype)
        super()._load_from_state_dict(*args, **kwargs)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        self.check_kind(cohort)
        if views:
            raise InputError(f'The encoder "{self.name}" cannot augment its inputs. Leave the augmentation out.')
        if not self.metadata.parts:
            raise InputError(
                "The encoder has not seen any data. Call learner.fit(cohort) first, or use train or adapt."
            )
        return self.summarise(cohort)
