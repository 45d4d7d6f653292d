"""Keeping the module the same in every process, as if one had taken all the items of a step in order."""

from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from metamed.core import distributed
from metamed.core.modules import Frozen, outside_frozen, trained_tensors
from tasksets.common.errors import InputError


class Replicas:
    """Starts every process from the first one's weights, since a user's module may be built without a seed.

    Args:
        parameters: Those that are trained.
        plan: What all processes must agree on.
    """

    def __init__(self, module: nn.Module, parameters: Sequence[Tensor], plan: dict[str, object]) -> None:
        self._parameters = parameters
        self._buffers = {k: v for k, v in trained_tensors(module).items() if not isinstance(v, nn.Parameter)}
        self._norms = {f"{name}.": part for name, part in module.named_modules() if isinstance(part, _BatchNorm)}
        parts = (part for part in outside_frozen(module) if not isinstance(part, Frozen))
        weights = {str(n): each for n, each in enumerate(each for part in parts for each in part.parameters(False))}
        plan = plan | {"number of weights": sum(each.numel() for each in weights.values())}
        plans = distributed.exchange(plan)
        if differing := [name for name in plan if len({each[name] for each in plans}) > 1]:
            raise InputError(f"The processes differ in their {differing[0]}. Give them all the same arguments.")
        assign(weights | self._buffers, distributed.from_first(weights | self._buffers))

    def start_step(self) -> None:
        self._before = {name: each.clone() for name, each in self._buffers.items()}

    def join_step(self, terms: dict[str, float]) -> dict[str, float]:
        """Add up the gradients and the logged terms, and join the running statistics.

        Buffers other than a batch norm's become the first process's, as in torch's `DistributedDataParallel`.
        """
        changed = {name: each for name, each in self._buffers.items() if not torch.equal(each, self._before[name])}
        used = [each.grad is not None for each in self._parameters]
        shares = distributed.exchange(changed | {"terms": terms, "used": used})
        totals: Counter[str] = Counter()
        for share in shares:
            totals.update(share.pop("terms"))
        # A parameter that no process used keeps no gradient, so that Adam leaves it alone.
        anywhere = map(any, zip(*(share.pop("used") for share in shares), strict=True))
        _add_gradients([each for each, wanted in zip(self._parameters, anywhere, strict=True) if wanted])
        joined = {name: self._before[name] for name in changed} | shares[0]
        for prefix, norm in self._norms.items():
            joined |= self._running_statistics(prefix, norm.momentum, shares)
        assign(self._buffers, joined)
        return dict(totals)

    def _running_statistics(
        self, prefix: str, momentum: float | None, shares: list[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """A process that ran a batch norm `n` times has kept `(1 - momentum) ** n` of what it started from. In one
        process, its items would have started from where the earlier ones ended.
        """
        count, joined = prefix + "num_batches_tracked", dict[str, Tensor]()
        for share in (each for each in shares if count in each and momentum is not None):
            kept = (1 - (momentum or 0)) ** int(share[count] - self._before[count].cpu())
            for name, factor in [(prefix + "running_mean", kept), (prefix + "running_var", kept), (count, 1)]:
                start = self._before[name].cpu()
                joined[name] = share.get(name, start) + factor * (joined.get(name, start) - start)
        return joined


def _add_gradients(parameters: list[Tensor]) -> None:
    if parameters:
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        distributed.add_up(flat)
        for parameter, total in zip(parameters, flat.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(total.view(parameter.shape))


@torch.no_grad()
def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        tensors[name].copy_(value)
