"""How the inner loop turns gradients into new parameters."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from metamed.learners.optimization.inner.derivatives import Objective, Parameters, gradients
from tasksets.common.errors import InputError, unknown

Transform = Callable[[Tensor], nn.Module]
STEP_SIZES = ("fixed", "layer", "element")
# higher lacks AdamW, and warns that its RMSprop gives wrong gradients.
OPTIMIZERS = {name.lower(): name for name in ["SGD", "Adam", "Adagrad", "Adadelta", "Adamax", "ASGD", "Rprop"]}


class GradientDescent(nn.Module):
    """Plain steps, whose sizes and a transform of whose gradients may be learned.

    Args:
        examples: Each adapted tensor. For the head, one row: all classes share a rule, so any number of them will do.
    """

    def __init__(
        self, examples: Parameters, lr: float, steps: int, sizes: str, transform: Transform | None, recompute: bool
    ) -> None:
        super().__init__()
        self.names, self.lr, self.sizes, self.recompute = list(examples), lr, sizes, recompute
        shapes = [steps if sizes == "layer" else each.shape for each in examples.values()]
        self.factors = nn.ParameterList(torch.ones(shape) for shape in shapes if sizes != "fixed")
        self.transforms = nn.ModuleList(transform(each) for each in examples.values()) if transform else None

    @property
    def gain(self) -> float:
        """From a gradient to a change. The step size is in it where it can be, which spares a pass over the changes."""
        return 1 if self.transforms else -self.lr

    def stepper(self, start: Parameters, second_order: bool) -> Callable[[Objective, Parameters, int], Parameters]:
        def step(objective: Objective, parameters: Parameters, number: int) -> Parameters:
            with torch.set_grad_enabled(second_order and torch.is_grad_enabled()):
                changes = self.changes(objective, parameters)
            return self.moved(parameters, changes, number)

        return step

    def changes(self, objective: Objective, parameters: Parameters) -> Parameters:
        """What `moved` takes."""
        return gradients(objective, parameters, self.gain, self.recompute)

    def moved(self, parameters: Parameters, changes: Parameters, number: int) -> Parameters:
        """Take step `number`, for the parameters that have a change."""
        places = ((place, name) for place, name in enumerate(self.names) if name in changes)
        return parameters | {name: parameters[name] + self._move(at, changes[name], number) for at, name in places}

    def _move(self, place: int, change: Tensor, number: int) -> Tensor:
        if self.transforms:
            transform = self.transforms[place]
            by_row = self.names[place] == "head"
            change = -self.lr * (torch.stack([transform(row) for row in change]) if by_row else transform(change))
        if self.sizes == "fixed":
            return change
        factor = self.factors[place]
        return change * (factor[min(number, len(factor) - 1)] if self.sizes == "layer" else factor)


class HigherOptimizer(nn.Module):
    """One of torch's optimisers, made differentiable by `higher` (Grefenstette et al., 2019)."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        self.name, self.options = name, options
        try:
            getattr(torch.optim, OPTIMIZERS[name])([torch.zeros(1)], **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"The inner optimiser cannot be made: {error}. Change inner_options.") from error

    def stepper(self, start: Parameters, second_order: bool) -> Callable[[Objective, Parameters, int], Parameters]:
        import higher

        tracked = torch.is_grad_enabled()
        references = [each.detach() for each in start.values()]
        plain = getattr(torch.optim, OPTIMIZERS[self.name])(references, **self.options)
        optimizer = higher.get_diff_optim(plain, references, track_higher_grads=tracked and second_order)

        def step(objective: Objective, parameters: Parameters, number: int) -> Parameters:
            # higher differentiates with autograd, which needs a graph even where the caller wants none.
            with torch.enable_grad():
                keep = tracked and second_order
                given = {
                    k: v if keep and v.requires_grad else v.detach().requires_grad_() for k, v in parameters.items()
                }
                moved = dict(zip(given, optimizer.step(objective(given), params=list(given.values())), strict=True))
            return moved if keep else {k: parameters[k] + (moved[k] - given[k]).detach() for k in given}

        return step


def optimizer_name(optimizer: str | type[torch.optim.Optimizer]) -> str:
    name = (optimizer if isinstance(optimizer, str) else optimizer.__name__).lower()
    if name not in OPTIMIZERS:
        raise unknown("inner optimiser", name, OPTIMIZERS)
    return name
