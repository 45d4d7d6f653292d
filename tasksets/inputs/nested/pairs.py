"""What the sources share whose inputs each come with something beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tasksets.common.cache import digest_of
from tasksets.inputs.base import Rows, Source


@dataclass(eq=False, repr=False)
class Pairs(Source):
    """Two sources of one length: the main `inputs`, such as pictures, and what is `beside` each."""

    inputs: Source
    beside: Any

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def main(self) -> Source:
        return self.inputs

    def load(self, row: int) -> tuple[Any, Any]:
        return self.inputs.load(row), self.beside.load(row)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.inputs.take(rows), self.beside.take(rows))

    def concatenate(self, sources: Sequence[Self]) -> Self:
        inputs = self.inputs.joined([source.inputs for source in sources[1:]])
        return type(self)(inputs, self.beside.concatenate([source.beside for source in sources]))

    def keys(self, rows: Rows) -> list[str]:
        pairs = zip(self.inputs.keys(rows), self.beside.keys(rows), strict=True)
        return [digest_of(" ".join(pair)) for pair in pairs]

    def identities(self, rows: Rows) -> list[str | None]:
        """Those of the inputs alone: a picture is the same one, whatever is beside it."""
        return self.inputs.identities(rows)
