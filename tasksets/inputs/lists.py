"""What the sources share that hold a list of inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tasksets.inputs.base import Rows, Source


@dataclass(frozen=True, eq=False, repr=False)
class ListSource(Source):
    """A source with one item for each input, such as its file. A subclass's own fields apply to all inputs alike.

    Attributes:
        keep: Whatever stops temporary files from being erased.
    """

    items: Sequence[Any]
    keep: object = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.items)

    def at(self, rows: Rows) -> list[Any]:
        return [self.items[row] for row in rows]

    def take(self, rows: Rows) -> Self:
        return replace(self, items=self.at(rows))

    def concatenate(self, sources: Sequence[Any]) -> Source:
        if not all(isinstance(source, type(self)) for source in sources):
            return super().concatenate(sources)
        items = [item for source in sources for item in source.items]
        return replace(self, items=items, keep=[source.keep for source in sources])

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        if not all(isinstance(item, Path) for item in self.at(rows)):
            return super().to_sheet(rows)
        return {"path": list(map(os.path.normpath, self.at(rows)))}
