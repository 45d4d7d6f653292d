"""The gradient of a step's items. A loop over them is the reference; a learner's episodes may take a shortcut."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from metamed.core.logged import logged_terms
from metamed.core.modules import device_of
from metamed.core.randomness import seeded
from metamed.learners.base import Learner
from metamed.training.shortcuts.attempts import Shortcuts
from metamed.training.shortcuts.stacking import numbers_in
from metamed.training.updates import Updates

_MOST_LOADED = 32_000_000  # Numbers that are loaded ahead of their use.


class _Item(NamedTuple):
    number: int
    drawn: Any
    loaded: Any  # The episode's tensors, or None.


class Gradients(ExitStack):
    """Adds to each parameter's `grad` that of the items' losses, divided by `batch`.

    An item's randomness comes from the seed and its index alone.
    """

    def __init__(
        self, module: nn.Module, item: Callable[[int], Any], updates: Updates, batch: int, seed: int, plain: bool
    ) -> None:
        super().__init__()
        self._module: Any = module
        self._item, self._updates, self._batch, self._seed = item, updates, batch, seed
        # Once it has freed a block of this size, glibc keeps twice as much for the next episode. Otherwise it hands
        # each episode's memory back to the system, and has to fetch it again page by page.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self._on_gpu = device_of(module).type == "cuda"
        self._ahead: dict[int, _Item] = {}
        self._shortcuts: Shortcuts | None = None
        # A `prepare` of the author's own might change an episode again when `loss` calls it.
        if isinstance(module, Learner) and type(module).prepare is Learner.prepare and not plain:
            self._shortcuts = self.enter_context(Shortcuts(module, batch))
            self._shortcuts.open &= updates.precision == torch.float32  # Autocast would not reach their threads.
        # An author's own `loss` may read the rows that were drawn, so the loop gives it those.
        self._takes_loaded = bool(self._shortcuts) and module.loss.__module__.startswith("metamed.")

    def add(self, indices: range, upcoming: range) -> dict[str, float]:
        """Returns the loss and its logged terms, summed likewise.

        The `upcoming` items are loaded while a GPU, or another thread, works through what it has been given.
        """
        totals: dict[str, Any] = defaultdict(float)
        for lot in self._lots(indices):
            ahead = upcoming if lot[-1].number == indices[-1] else range(0)
            for terms in self._differentiate(lot, partial(self._prefetch, ahead)):
                for name, term in terms.items():
                    totals[name] += term.detach() / self._batch
        if self._on_gpu:
            self._prefetch(upcoming)
        return {name: total.item() for name, total in totals.items()}  # Only this waits for a GPU.

    def _prefetch(self, indices: range) -> None:
        self._ahead = self._ahead or {item.number: item for item in next(self._lots(indices), [])}

    def _lots(self, indices: range) -> Iterator[list[_Item]]:
        lot, numbers = [], 0
        for index in indices:
            lot.append(item := self._ahead.pop(index, None) or self._load(index))
            numbers += numbers_in(item.loaded) if item.loaded else _MOST_LOADED
            if numbers >= _MOST_LOADED or index == indices[-1]:
                yield lot
                lot, numbers = [], 0

    def _load(self, index: int) -> _Item:
        with seeded(self._seed, index):
            drawn, wanted = self._item(index), self._takes_loaded or (self._shortcuts and self._shortcuts.open)
            return _Item(index, drawn, self._module.prepare(drawn) if wanted else None)

    def _differentiate(self, lot: Sequence[_Item], meanwhile: Callable[[], None]) -> Iterator[dict[str, Tensor]]:
        left = {item.number: item.loaded for item in lot}
        if self._shortcuts:
            yield from self._shortcuts.take(left, meanwhile)
        for item in (each for each in lot if each.number in left):
            with seeded(self._seed, item.number, 1), logged_terms() as terms:
                given = item.loaded if self._takes_loaded else item.drawn
                loss = self._updates.differentiate(self._module.loss, given, self._batch)
            yield terms | {"loss": loss}
