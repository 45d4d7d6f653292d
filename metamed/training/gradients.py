"""The gradient of a step's items. A loop over them is the reference; a learner's episodes may take a shortcut."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from torch import Tensor, nn

from metamed.learners.base import Learner, logged_terms
from metamed.modules import device_of, seeded
from metamed.training.shortcuts import Shortcuts, numbers_in

_MOST_LOADED = 32_000_000  # Numbers that are loaded ahead of their use.


class _Item(NamedTuple):
    number: int
    drawn: Any
    loaded: Any  # The episode's tensors, or None.


class Gradients(ExitStack):
    """Adds to each parameter's `grad` that of the items' losses, divided by `batch`.

    An item's randomness comes from the seed and its index alone.
    """

    def __init__(self, module: nn.Module, item: Callable[[int], Any], batch: int, seed: int, plain: bool) -> None:
        super().__init__()
        self._module, self._item, self._batch, self._seed = module, item, batch, seed
        self._ahead: dict[int, _Item] = {}
        self._shortcuts: Shortcuts | None = None
        # A `prepare` of the author's own might change an episode again when `loss` calls it.
        if isinstance(module, Learner) and type(module).prepare is Learner.prepare and not plain:
            self._shortcuts = self.enter_context(Shortcuts(module, batch))
        # An author's own `loss` may read the rows that were drawn, so the loop gives it those.
        self._takes_loaded = bool(self._shortcuts) and module.loss.__module__.startswith("metamed.")

    def add(self, indices: range) -> dict[str, Tensor]:
        """Returns the loss and its logged terms, summed likewise. It does not wait for a GPU."""
        totals: dict[str, Any] = defaultdict(float)
        for lot in self._lots(indices):
            for terms in self._differentiate(lot):
                for name, term in terms.items():
                    totals[name] += term.detach() / self._batch
        return totals

    def prefetch(self, indices: range) -> None:
        """Load the next step's items while a GPU works through what it has been given."""
        if device_of(self._module).type == "cuda":
            self._ahead = {item.number: item for item in next(self._lots(indices), [])}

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
            drawn, shortcuts = self._item(index), self._shortcuts
            wanted = shortcuts and (self._takes_loaded or shortcuts.open)
            return _Item(index, drawn, shortcuts.load(drawn) if shortcuts and wanted else None)

    def _differentiate(self, lot: Sequence[_Item]) -> Iterator[dict[str, Tensor]]:
        left = {item.number: item.loaded for item in lot}
        if self._shortcuts:
            yield from self._shortcuts.take(left)
        for item in (each for each in lot if each.number in left):
            with seeded(self._seed, item.number, 1), logged_terms() as terms:
                loss = self._module.loss(item.loaded if self._takes_loaded else item.drawn)  # type: ignore[operator]
                (loss / self._batch).backward()
            yield terms | {"loss": loss}
