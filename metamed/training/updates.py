"""From gradients to new weights: the optimiser, its schedule and the precision, and their part of a checkpoint."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, ReduceLROnPlateau

from metamed.storage import Stored, prefixed
from metamed.training.callbacks import Scores, TrainingState
from tasksets.common.errors import InputError, unknown

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
MakeSchedule = Callable[[Optimizer, int], LRScheduler]
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MOST_GRADIENT_NORM = 10.0


def precision_of(name: str | torch.dtype | None, device: torch.device) -> torch.dtype | None:
    """The precision that the user has chosen, by its name or by a `torch.autocast` around the call, if any."""
    if name is None:
        return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
    if (name := str(name).removeprefix("torch.")) not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)
    return PRECISIONS[name]


def _plain_values(settings: dict[str, Any]) -> dict[str, Any]:
    """The public settings that are numbers or text, or lists of numbers."""
    plain: dict[str, Any] = {}
    for name, value in settings.items():
        if name.startswith("_"):
            continue
        if isinstance(value, list | tuple | Counter) and all(isinstance(each, int | float) for each in value):
            plain[name] = list(value)
        elif isinstance(value, int | float | str):
            plain[name] = value
    return plain


class Updates:
    """Moves the weights, by default by Adam with a cosine decay. Gradients are clipped under any optimiser.

    Args:
        groups: Parameters with their step sizes, as torch's optimisers take them.
        optimizer: Gets the parameters alone, since rates by group would override its own. It has no default schedule.
        precision: The type of the losses' products. The weights stay as they are.

    Attributes:
        scaler: Scales a loss before its backward pass, in float16.
        description: The "optimizer", "schedule" and "precision" before the first step, as JSON holds them.
    """

    def __init__(
        self,
        groups: Sequence[dict[str, Any]],
        steps: int,
        optimizer: MakeOptimizer | None = None,
        schedule: MakeSchedule | None = None,
        precision: torch.dtype = torch.float32,
    ) -> None:
        self.parameters = [each for group in groups for each in group["params"]]
        self.precision, self.device = precision, self.parameters[0].device
        self.optimizer = optimizer(list(self.parameters)) if optimizer else torch.optim.Adam(groups, fused=True)
        if not isinstance(self.optimizer, Optimizer) or isinstance(self.optimizer, torch.optim.LBFGS):
            raise InputError("optimizer(parameters) must return one of torch's optimisers that needs no closure.")
        held = {id(each) for group in self.optimizer.param_groups for each in group["params"]}
        if held.isdisjoint(map(id, self.parameters)):
            raise InputError(
                "train works on a copy of the learner. Make the optimiser from the parameters it is given."
            )
        self.schedule: LRScheduler | None = None
        if schedule:
            self.schedule = schedule(self.optimizer, steps)
            if not isinstance(self.schedule, LRScheduler) or self.schedule.optimizer is not self.optimizer:
                raise InputError(
                    "schedule(optimizer, steps) must return one of torch's schedulers, for that optimiser."
                )
        elif not optimizer:
            self.schedule = CosineAnnealingLR(self.optimizer, max(1, steps))
        # Small gradients would vanish in float16.
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == torch.float16)
        self.scaler.scale(torch.zeros((), device=self.device))  # It starts at its first use, and a process may idle.
        described = [_plain_values(group) for group in self.optimizer.param_groups]
        self.description: dict[str, Any] = {
            "optimizer": {"class": type(self.optimizer).__name__, "groups": described},
            "schedule": self.schedule and {"class": type(self.schedule).__name__} | _plain_values(vars(self.schedule)),
            "precision": str(precision).removeprefix("torch."),
        }

    def autocast(self) -> torch.autocast:
        """The context in which to compute a loss."""
        # Within another autocast, a cached cast would outlive the step that moves its weight.
        return torch.autocast(self.device.type, self.precision, self.precision != torch.float32, cache_enabled=False)

    def take_step(self) -> Tensor:
        """Move the weights, and return whether training has diverged, as a tensor so that nothing waits for a GPU.

        In float16 a step that overflows is skipped and the scale is lowered, until it can go no lower.
        """
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.parameters, _MOST_GRADIENT_NORM)
        diverged = ~norm.isfinite() & (self.scaler.scale(torch.ones_like(norm)) <= 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._advance()
        return diverged

    def note_validation(self, scores: Scores) -> None:
        if isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step(scores["accuracy" if self.schedule.mode == "max" else "loss"])

    def _advance(self) -> None:
        if self.schedule and not isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step()

    def stored(self) -> dict[str, Any]:
        saved, values = self.optimizer.state_dict(), {"scaler": self.scaler.state_dict()}
        for number, moments in saved["state"].items():
            values |= prefixed(f"moments.{number}.", moments)
        for number, group in enumerate(saved["param_groups"]):
            values |= prefixed(f"group.{number}.", group)
        return values

    def restore(self, stored: Stored, state: TrainingState) -> None:
        """Continue from a checkpoint. The schedule's steps are taken again, since its state may hold functions."""
        with warnings.catch_warnings(action="ignore"):  # That the optimiser has taken no step.
            for _ in range(state.step):
                self._advance()
        for scores in state.validation.values():
            self.note_validation(scores)
        moments = {number: own for number in range(len(self.parameters)) if (own := stored.under(f"moments.{number}."))}
        groups = [stored.under(f"group.{number}.") for number in range(len(self.optimizer.param_groups))]
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        self.scaler.load_state_dict(stored.values["scaler"])
