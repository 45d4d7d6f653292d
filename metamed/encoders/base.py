"""What every encoder offers."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from metamed.core.modules import Component
from metamed.core.registry import ENCODERS
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.fingerprints import Fingerprints
from tasksets.inputs.base import Kind

_KINDS = {"picture": "pictures", "array": "arrays", "table": "a table", "terms": "ontology terms", "bag": "bags"}
_KINDS |= {"question": "pictures with questions", "location": "pictures to outline"}


class Encoder(Component):
    """Turns inputs into one vector each, in two halves.

    `prepare` runs before the learner: it loads and preprocesses each input, and applies the frozen stem if there is
    one. `forward` is the rest, which holds all that is fitted, trained or adapted.

    Attributes:
        kinds: The inputs that it reads.
        estimates: True if it has statistics to `fit`.
        keeps_inputs: True if `prepare` gives the pictures themselves, which no file may hold.
        settles_on_support: True if, untrained, it takes statistics from each support set.
        lr, inner_lr, steps: The outer and inner step sizes, and the training steps, that suit it.
        fingerprints: Digests of the data that it was trained on, which `evaluate` refuses.
    """

    registry = ENCODERS
    kinds: ClassVar[tuple[Kind, ...]] = ("picture", "array")
    estimates = False
    keeps_inputs = True
    lr, inner_lr, steps = 1e-3, 0.1, 1000
    fingerprints = Fingerprints()

    @property
    def settles_on_support(self) -> bool:
        return False

    @property
    def batch_rows(self) -> int:
        """How many inputs to run at a time outside an episode."""
        return 1024 if self.estimates else 64

    @classmethod
    def for_cohort(cls, cohort: Cohort, **settings: Any) -> Self:
        """The encoder that this class's name stands for, given the data."""
        return cls(**settings)

    def setup(self, cohort: Cohort) -> None:
        """Settle sizes, vocabularies and pretrained weights. Labels take no part."""

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        """Estimate statistics from prepared training rows and their class numbers."""

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        """With no training rows, settle from the support set what cannot be done without.

        Returns the `earlier` support examples and these ones, prepared.
        """
        self.setup(support)
        return self.prepare(support) if earlier is None else self.join(earlier, self.prepare(support))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        """Refuse prepared inputs that are plainly not in the training data's units. A support set has `labels`."""

    def widen_ranges(self, inputs: Tensor) -> None:
        """Count inputs like these, a support set's, as being in the right units from now on."""

    def out_of_range(self, inputs: Tensor) -> Tensor:
        """For each input, whether `check_ranges` would refuse it if it came alone."""
        return torch.zeros(len(inputs), dtype=torch.bool, device=inputs.device)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The cohort's inputs as `forward` takes them, `[n, ...]`, on the CPU."""
        raise NotImplementedError

    def preload(self, cohort: Cohort) -> None:
        """Do now whatever `prepare` would cache for the whole cohort, and name all bad inputs at once."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        """Two batches of prepared inputs as one."""
        return torch.cat([first, second])

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        """Vectors `[n, d]` whose distances tell an input of another sort altogether from an ordinary one."""
        return self(inputs)

    def check_kind(self, cohort: Cohort) -> None:
        if (kind := "location" if cohort.label_type == "mask" else cohort.kind) not in self.kinds:
            raise InputError(
                f'The encoder "{self.name}" reads {" or ".join(_KINDS[each] for each in self.kinds)}, and these inputs '
                f"are {_KINDS[kind]}. Give it such inputs, or choose another encoder."
            )
