"""What every source of inputs offers."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Kind = Literal["picture", "array", "table", "terms", "bag", "question", "location"]


class Source(ABC):
    """The inputs of a cohort, by position. A source never changes, so cohorts share it."""

    kind: Kind

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> "Source":
        """A source that holds these rows alone."""

    @abstractmethod
    def keys(self, rows: Rows) -> list[str]:
        """A digest of each input, quick to get, that changes whenever the input does."""

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest that copies of one input share; None where two patients could match by chance."""
        return list(self.keys(rows))


class PictureSource(Source):
    """Pictures and volumes. To an encoder, a picture is a volume of one frame."""

    kind: Kind = "picture"

    @abstractmethod
    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        """One input as a viewer shows it: `[frames, height, width, channels]`, from 0 to 1.

        `window` names the range of Hounsfield units to show of a CT. Raises `InputError`, naming the file.
        """
