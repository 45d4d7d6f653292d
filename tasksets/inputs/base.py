"""The two halves of a kind of input: a `Source` holds inputs, and its `Schema` reads more of them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.common.registry import Registry
from tasksets.common.splits import Rows
from tasksets.scans.uploads import is_upload
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.sheet import Sheet, is_sheet, read_sheet

if TYPE_CHECKING:
    from tasksets.scans.geometry import Grid

T = TypeVar("T")
_OWN = ["pictures", "volumes", "locations", "table", "terms", "sequences.signals", "sequences.notes"]
_OWN += ["nested.bags", "nested.questions", "nested.slides", "nested.with_table"]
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

    @property
    def main(self) -> "Source":
        """The inputs themselves, without any columns or questions beside them."""
        return self

    @property
    def may_draw(self) -> bool:
        """Whether loading may use the global random generators, as a Dataset's transform can."""
        return False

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
        if not all(map(self.joins, others)):
            kinds = sorted({source.kind for source in (self, *others)})
            raise InputError(f"Inputs of the kinds {listed(kinds)} cannot be combined. Keep to one kind.")
        return self.concatenate([self, *others]) if others else self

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

    def grid(self, row: int) -> "Grid | None":
        """Where a volume's voxels lie in the patient, if that is known."""
        return None

    def as_pictures(self, what: str = "This encoder's inputs") -> "PictureSource":
        """This source, if it holds pictures. `what` starts the error's sentence."""
        raise InputError(f"{what} need pictures or volumes, and these inputs are {described(self.kind)}. Give those.")


@dataclass
class Draft:
    """A cohort as a reader found it.

    Attributes:
        table: The source's columns, indexed by the row numbers that messages give.
        columns: The column of `table` for each role.
        found: Values for the roles that came from elsewhere than a column, such as from DICOM headers.
        folder: What a pattern's view of the paths starts from.
        separator: The sheet's, which tells of its decimal mark.
        raters: The columns that the labels are combined from.
        label_type: The type that the source's labels have by their form.
    """

    source: Source
    table: pd.DataFrame
    name: str = "the inputs"
    columns: dict[str, str] = field(default_factory=dict)
    found: dict[str, pd.Series] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None
    named_labels: bool = True
    separator: str = ","
    raters: list[str] = field(default_factory=list)
    label_type: str | None = None

    @classmethod
    def of(cls, source: Source, sheet: Sheet, roles: Roles) -> "Draft":
        """The draft of a sheet that has an input for each row."""
        return cls(source, sheet.cells, sheet.name, roles.taken, notes=sheet.notes)

    @classmethod
    def bare(cls, source: Source) -> "Draft":
        """Inputs of which nothing else is known."""
        return cls(source, pd.DataFrame(index=range(len(source))))

    @classmethod
    def unlabelled(cls, source: Source, sheet: Sheet, options: Options) -> "Draft":
        """New inputs, with the sheet's patients under that name. Nothing that prediction does not need is refused."""
        roles, table = Roles(sheet.cells, sheet.name, options), sheet.cells
        if columns := [roles.taken["patient"]] if "patient" in roles.taken else roles.spelled("patient"):
            table = table.assign(patient=sheet.text(columns[0]))
        return cls(source, table, sheet.name, notes=sheet.notes)

    @classmethod
    def joined(cls, drafts: Iterable["Draft"]) -> "Draft":
        """New inputs from several places, in the order given."""
        first, *rest = parts = list(drafts)
        table = pd.concat([part.table for part in parts], ignore_index=True)
        notes = [note for part in parts for note in part.notes]
        return cls(first.source.joined([part.source for part in rest]), table, notes=notes)


class Schema:
    """A kind of input, whose instances say what a model needs of new inputs, such as a table's columns.

    It is saved with the encoder. So its attributes are its constructor's arguments, as a dataclass's are, and hold
    only what JSON can, and nothing of a patient.

    Attributes:
        default_encoder: The name of the encoder to use where none is asked for.
        module_encoder, timm_encoder: The encoders that take a user's torch module, and a timm model's name.
        noun, description: What messages call one input and all of them: "table row" and "a table".
        turn: Kinds are asked to `claim` a sheet in this order, the lowest first. One below 0 holds other kinds,
            and is asked whichever of them the user names.
        augmentable: Whether the inputs can be flipped, rotated and distorted as pictures can.
        baggable: Whether they can be the instances of bags.
        takes_bags: Whether several files or rows make one input, so that a request must send them together.
        has_prevalence: False where a class's share depends on the input, as that of an answer does on the question.
        keywords: Those of `Cohort.read` that apply to this kind alone.
        suffixes: The endings of its files' names, if it has formats of its own.
        inner: Of a kind that holds another, the other's schema.
    """

    registry: ClassVar = SCHEMAS
    default_encoder: Any
    module_encoder, timm_encoder = "network", "pretrained"
    noun, description = "input", ""
    turn = 0
    augmentable, baggable, has_prevalence = False, True, True
    takes_bags: ClassVar[bool] = False
    keywords: ClassVar[tuple[str, ...]] = ()
    suffixes: ClassVar[tuple[str, ...]] = ()
    inner: "Schema | None" = None

    @property
    def kind(self) -> str:
        if (name := SCHEMAS.name_of(self)) is None:
            raise InputError(f'{type(self).__name__} names no kind of input. Decorate it with @register("name").')
        return name

    @property
    def takes_files(self) -> bool:
        """Whether an input is a file or a folder, with or without `fields`."""
        return bool(self.inner and self.inner.takes_files)

    @property
    def fields(self) -> dict[str, str]:
        """What a form asks for beside any file: each column's name, and "number", "category" or "text"."""
        return self.inner.fields if self.inner else {}

    @property
    def reading_defaults(self) -> dict[str, Any]:
        """The keywords of `Cohort.read` that the model can supply for more labelled cases."""
        return {}

    @property
    def layers(self) -> list["Schema"]:
        """This schema and those within it, the outermost first."""
        return [self, *(self.inner.layers if self.inner else ())]

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        """The sheet's inputs, if they are of this kind. `options.kind` is set where the user says that they are."""
        return None

    @classmethod
    def claim_path(cls, path: Path, options: Options) -> Draft | None:
        """The inputs in a file or folder, if it is in a format of this kind's own."""
        return None

    @classmethod
    def of_arrays(cls, inputs: Any) -> Source:
        """The source for `Cohort.from_arrays`. A kind may take further keywords."""
        raise InputError(f"Arrays cannot hold {cls.description or 'this kind of input'}. Use Cohort.read.")

    def read(self, x: Any, options: Options) -> Draft:
        """New inputs like the training ones, from whatever a user gives `predict`. Labels take no part."""
        raise NotImplementedError

    def encoded_kind(self, source: Source) -> str:
        """The kind in which a source's inputs reach this schema's encoder."""
        return source.kind

    def to_json(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self).items() if name != "inner"}
        return {"kind": self.kind, "settings": settings} | ({"inner": self.inner.to_json()} if self.inner else {})

    @staticmethod
    def from_json(tree: Mapping[str, Any]) -> "Schema":
        inner = {"inner": Schema.from_json(tree["inner"])} if "inner" in tree else {}
        return SCHEMAS.named(tree["kind"])(**tree["settings"], **inner)

    @staticmethod
    def items(x: Any) -> list[Any]:
        """What a user gave, as a list: one thing, or a list, Series or iterator of them. Dicts become a DataFrame."""
        if isinstance(x, Mapping):
            try:  # It holds columns, or else one row.
                return [pd.DataFrame(dict(x) if any(map(is_list_like, x.values())) else [dict(x)])]
            except ValueError as error:
                raise InputError(
                    f"The columns {listed(x)} differ in length. Give each a value, or None, for every row."
                ) from error
        if isinstance(x, pd.Series) or (isinstance(x, np.ndarray) and x.dtype.kind in "UO" and x.ndim == 1):
            x = x.tolist()
        elif isinstance(x, Iterator) and not isinstance(x, Sized) and not is_upload(x):
            x = list(x)
        if not isinstance(x, list | tuple):
            return [x]
        if not x:
            raise InputError("There are no inputs. Give at least one.")
        return [pd.DataFrame(x)] if all(isinstance(item, Mapping) for item in x) else list(x)

    @staticmethod
    def sheet(item: Any, options: Options, expected: Sequence[str] = ()) -> Sheet:
        """The sheet of a path or a DataFrame. `expected` names columns that help to find the header."""
        if is_path(item):
            if not is_sheet(item := existing(item)):
                raise InputError(f'"{item}" is not a sheet, which this model needs. Give CSV, TSV, Excel or Parquet.')
        elif not isinstance(item, pd.DataFrame):
            raise InputError(
                f"This model matches columns by name. Give a sheet or a DataFrame with {listed(expected)}."
            )
        return read_sheet(item, options, expected)

    @staticmethod
    def cells(sheet: Sheet, column: str) -> pd.Series:
        """A column that the model needs, as text, whatever its name's case and spacing."""
        if (found := matching(column, sheet.cells)) is None:
            raise InputError(
                f'The model needs the column "{column}", and {sheet.name} has {listed(sheet.cells)}. Add it.'
            )
        return sheet.text(found)


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def existing(item: Any) -> Path:
    # `Path` takes "" for the working folder, and its `exists` raises on long names.
    if not (item and os.path.exists(path := Path(item).expanduser())):  # noqa: PTH110
        raise InputError(f'There is no file or folder "{item}". Check the path.')
    return path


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

    def __init__(self, sources: Sequence[Any]) -> None:
        self.sources = sources
        places = [(number, row) for number, source in enumerate(sources) for row in range(len(source))]
        self.places = np.array(places, int).reshape(-1, 2)  # Each input's source, and its row there.

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> "JoinedPictures":
        numbers, places = self.places[rows].T
        taken = type(self)([source.take(places[numbers == number]) for number, source in enumerate(self.sources)])
        taken.places[np.argsort(numbers, kind="stable")] = taken.places.copy()  # Back to the order of `rows`.
        return taken

    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        number, place = self.places[row]
        return self.sources[number].frames(place, window)

    @property
    def may_draw(self) -> bool:
        return any(source.may_draw for source in self.sources)

    def keys(self, rows: Rows) -> list[str]:
        return self._gather(rows, lambda source, places: source.keys(places))

    def identities(self, rows: Rows) -> list[str | None]:
        return self._gather(rows, lambda source, places: source.identities(places))

    def _gather(self, rows: Rows, get: Callable[[Any, Rows], Sequence[T]]) -> list[T]:
        numbers, places = self.places[rows].T
        found = {number: iter(get(self.sources[number], places[numbers == number])) for number in np.unique(numbers)}
        return [next(found[number]) for number in numbers]
