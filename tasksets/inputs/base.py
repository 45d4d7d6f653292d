"""The base classes of the sources of inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, listed
from tasksets.common.registry import Registry

if TYPE_CHECKING:
    from tasksets.inputs.schema import Schema
    from tasksets.scans.geometry import Grid

T = TypeVar("T")
Rows = NDArray[np.intp]
_OWN: tuple[str, ...] = ("pictures", "locations", "table", "terms", "nested.bags", "nested.questions")
_OWN += ("volumes", "sequences.signals", "sequences.notes", "nested.slides", "nested.with_table")
SCHEMAS = Registry("schema", *(f"tasksets.inputs.{name}" for name in _OWN))


class Source(ABC):
    """The inputs of a cohort, by position. A source never changes, so cohorts share it.

    Attributes:
        kind: The name under which its `Schema` is registered.
    """

    kind: ClassVar[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def load(self, row: int) -> Any:
        """One input, before any encoder."""

    @abstractmethod
    def take(self, rows: Rows) -> "Source":
        """A source that holds these rows alone."""

    @abstractmethod
    def keys(self, rows: Rows) -> list[str]:
        """A digest of each input, quick to get, that changes whenever the input does."""

    @property
    def schema(self) -> "Schema":
        """How to read more inputs like these. Override it if the kind's schema has settings."""
        return SCHEMAS.named(self.kind)()

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest that copies of one input share; None where two patients could match by chance."""
        return list(self.keys(rows))

    def cases(self, rows: Rows) -> list[str | None]:
        """A digest that is shared only by inputs which must have the same label. By default their `identities`."""
        return self.identities(rows)

    def blank(self, rows: Rows) -> NDArray[np.bool_]:
        """True for each input that holds nothing to answer from, such as a patient with no observed term."""
        return np.zeros(len(rows), bool)

    def has_measurements(self, rows: Rows) -> NDArray[np.bool_]:
        """True for each input with so many measured values that an equal one, given later, is the same case."""
        return np.zeros(len(rows), bool)

    def joined(self, others: Sequence["Source"]) -> "Source":
        """These inputs and then the others'. Raises `InputError` where no one encoder could read them all."""
        if not others:
            return self
        if not all(map(self.joins, others)):
            kinds = sorted({source.kind for source in (self, *others)})
            raise InputError(f"Inputs of the kinds {listed(kinds)} cannot be combined. Keep to one kind.")
        return self.concatenate([self, *others])

    def joins(self, other: "Source") -> bool:
        return other.kind == self.kind

    def concatenate(self, sources: Sequence[Any]) -> "Source":
        """One source of all the inputs in `sources`, which start with this one and are of its kind."""
        raise InputError(f'Inputs of the kind "{self.kind}" cannot be combined. Put them all in one sheet.')

    def conformed(self, schema: "Schema", keep: bool = False) -> "Source":
        """These inputs with the fields that `schema` has, in its types; with `keep`, their other fields too."""
        return self

    def batch(self, rows: Rows) -> NDArray[np.float32]:
        """The inputs as one array `[len(rows), ...]`, for code outside metamed."""
        raise InputError("These inputs are not pictures of one size. Load them with learner.prepare(episode).")

    def features(self, rows: Rows) -> pd.DataFrame:
        """The columns of these inputs that could give the label away, less those that the user vouched for."""
        return pd.DataFrame(index=range(len(rows)))

    def notes(self) -> dict[str, str]:
        """What `metamed inspect` says of the inputs, by title."""
        return {}

    def identifiers(self, rows: Rows, table: pd.DataFrame) -> dict[str, Any]:
        """The columns that say which input is which in a table of predictions. `table` is the cohort's."""
        numbers = pd.Series(np.arange(1, len(rows) + 1))
        return {"input": table["path"].fillna(numbers.astype("str")) if "path" in table else numbers}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        """The columns of a labelling sheet, from which `Cohort.read` gives these inputs back."""
        raise InputError("A sheet can list files, a table's rows or terms. For other inputs, use metamed.suggest.")

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        """The keywords of `Cohort.read` that leave no doubt about a labelling sheet with these columns."""
        return {"kind": self.kind}

    def sheet_keys(self, rows: Rows, patients: pd.Series) -> list[str]:
        """Each case's key in a labelling sheet. Equal inputs may be different people's, so they are numbered."""
        cases = patients.fillna("") + " " + pd.Series(self.keys(rows), dtype="str")
        return (cases + " " + cases.groupby(cases).cumcount().astype("str")).tolist()

    def as_pictures(self, what: str = "This encoder's inputs") -> "PictureSource":
        """This source, if it holds pictures. `what` starts the error's sentence."""
        raise InputError(f"{what} need pictures or volumes, and these inputs are {described(self.kind)}. Give those.")


def described(kind: str) -> str:
    """What messages call the inputs of a kind, such as "a table"."""
    return (kind in SCHEMAS and SCHEMAS[kind].description) or f'"{kind}" data'


class PictureSource(Source):
    """Pictures and volumes. To an encoder, a picture is a volume of one frame."""

    kind: ClassVar[str] = "picture"

    @abstractmethod
    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        """One input as a viewer shows it: `[frames, height, width, channels]`, from 0 to 1.

        `window` names the range of Hounsfield units to show of a CT. Raises `InputError`, naming the file.
        """

    def load(self, row: int) -> NDArray[Any]:
        return self.frames(row)

    def grid(self, row: int) -> "Grid | None":
        """Where a volume's voxels lie in the patient, if that is known."""
        return None

    def as_pictures(self, what: str = "") -> "PictureSource":
        return self

    def batch(self, rows: Rows) -> NDArray[np.float32]:
        frames = [self.frames(row) for row in rows]
        if len({each.shape for each in frames}) != 1 or len(frames[0]) != 1:
            return super().batch(rows)
        return np.moveaxis(np.concatenate(frames), -1, 1)

    def joins(self, other: Source) -> bool:
        return isinstance(other, PictureSource)

    def concatenate(self, sources: Sequence[Any]) -> Source:
        if vectors := [shape for source in sources if len(source) and len(shape := source.schema.shape) < 2]:
            raise InputError(
                f"Vectors combine only with vectors of one length and type, and here are {listed(vectors)}."
            )
        return JoinedPictures(sources)


class JoinedPictures(PictureSource):
    """Several sources of pictures as one. Each input keeps its own source's key, and with it what was cached."""

    def __init__(self, sources: Sequence[Any], places: NDArray[np.intp] | None = None) -> None:
        """`places` holds each input's source and its row there."""
        self.sources = list(sources)
        if places is None:
            counts = [len(source) for source in sources]
            places = np.stack([np.repeat(range(len(counts)), counts), np.concatenate(list(map(np.arange, counts)))], 1)
        self.places = places

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> "JoinedPictures":
        places, taken = self.places[rows], []
        for number, source in enumerate(self.sources):
            here = places[:, 0] == number
            taken.append(source.take(places[here, 1]))
            places[here, 1] = np.arange(here.sum())
        return type(self)(taken, places)

    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        number, place = self.places[row]
        return self.sources[number].frames(place, window)

    def keys(self, rows: Rows) -> list[str]:
        return self._gather(rows, lambda source, places: source.keys(places))

    def identities(self, rows: Rows) -> list[str | None]:
        return self._gather(rows, lambda source, places: source.identities(places))

    def _gather(self, rows: Rows, get: Callable[[Any, Rows], Sequence[T]]) -> list[T]:
        numbers, places = self.places[rows].T
        found = {number: iter(get(self.sources[number], places[numbers == number])) for number in np.unique(numbers)}
        return [next(found[number]) for number in numbers]
