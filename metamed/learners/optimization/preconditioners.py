"""What may stand between a gradient and an inner step: learned step sizes, a transform, or an optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from metamed.nn.inner import Parameters
from tasksets.common.errors import InputError, unknown

Transform = Callable[[Tensor], nn.Module]
STEP_SIZES = ("fixed", "layer", "element")
# higher lacks AdamW, and warns that its RMSprop gives wrong gradients.
OPTIMIZERS: dict[str, Any] = {
    name.lower(): vars(torch.optim)[name] for name in ["SGD", "Adam", "Adagrad", "Adadelta", "Adamax", "ASGD", "Rprop"]
}


class LearnedSteps(nn.Module):
    """Transforms gradients, and multiplies them by learned factors. With "fixed" sizes and no transform it is idle.

    Args:
        examples: Each adapted tensor. For the head, one row: all classes share a rule, so any number of them will do.
        sizes: One of `STEP_SIZES`.
    """

    def __init__(self, examples: Parameters, steps: int, sizes: str, transform: Transform | None) -> None:
        super().__init__()
        self.names, self.by_step = list(examples), sizes == "layer"
        shapes = ((steps,) if self.by_step else each.shape for each in examples.values())
        self.factors = nn.ParameterList(() if sizes == "fixed" else map(torch.ones, shapes))
        self.transforms = nn.ModuleList(map(transform, examples.values()) if transform else ())

    def forward(self, gradients: Parameters, step: int) -> Parameters:
        changed = dict(gradients)
        for name, transform in zip(self.names, self.transforms, strict=False):
            gradient = changed[name]
            changed[name] = torch.stack(list(map(transform, gradient))) if name == "head" else transform(gradient)
        for name, factor in zip(self.names, self.factors, strict=False):
            changed[name] = changed[name] * (factor[min(step, len(factor) - 1)] if self.by_step else factor)
        return changed


class InnerOptimizer:
    """One of torch's optimisers for one task, made differentiable by `higher` (Grefenstette et al., 2019).

    Args:
        optimizer: Its class, or its name.
    """

    def __init__(self, optimizer: Any, options: dict[str, Any], start: Parameters, second_order: bool) -> None:
        import higher

        self.name = (optimizer if isinstance(optimizer, str) else optimizer.__name__).lower()
        if self.name not in OPTIMIZERS:
            raise unknown("inner optimiser", self.name, OPTIMIZERS)
        references = [each.detach() for each in start.values()]
        try:
            plain = OPTIMIZERS[self.name](references, **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"The inner optimiser cannot be made: {error}. Change inner_options.") from error
        self._optimizer = higher.get_diff_optim(plain, references, track_higher_grads=second_order)
        self._second_order = second_order

    def descent(self, gradients: Parameters, parameters: Parameters) -> Parameters:
        """What its next step subtracts from the parameters."""
        with torch.enable_grad():
            given = [
                each if self._second_order and each.requires_grad else each.detach().requires_grad_()
                for each in parameters.values()
            ]
            # higher insists on differentiating a loss itself, and then lets a callback replace the result.
            moved = self._optimizer.step(given[0].sum(), given, grad_callback=lambda _: list(gradients.values()))
        with torch.set_grad_enabled(self._second_order):
            return {name: before - after for name, before, after in zip(parameters, given, moved, strict=True)}
