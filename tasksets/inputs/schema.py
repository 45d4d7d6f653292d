"""A kind of input: how it is recognised in a sheet, and how a model reads more of it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from tasksets.common.errors import InputError, listed
from tasksets.common.options import EACH_ROW, ROLES, Options
from tasksets.common.text import as_strings
from tasksets.inputs.base import SCHEMAS, Source, described
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.sheet import Sheet, is_sheet, read_sheet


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
        roles, table = Roles(sheet.cells, sheet.name, replace(options, label=None)), sheet.cells
        if column := roles.taken.get("patient") or next(iter(roles.spelled("patient")), None):
            table = table.assign(patient=sheet.text(column))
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
            return [_frame_of(dict(x))]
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
        if isinstance(item, pd.DataFrame):
            return read_sheet(item, options, expected)
        if not is_path(item):
            raise InputError(
                f"This model matches columns by name. Give a sheet or a DataFrame with {listed(expected)}."
            )
        if not is_sheet(path := existing(item)):
            raise InputError(f'"{path}" is not a sheet, which this model needs. Give CSV, TSV, Excel or Parquet.')
        return read_sheet(path, options, expected)

    @staticmethod
    def cells(sheet: Sheet, column: str) -> pd.Series:
        """A column that the model needs, as text, whatever its name's case and spacing."""
        if (found := matching(column, sheet.cells.columns)) is None:
            raise InputError(
                f'The model needs the column "{column}", and {sheet.name} has {listed(sheet.cells)}. Add it.'
            )
        return sheet.text(found)


def claimed(sheet: Sheet, options: Options) -> Draft:
    """The sheet, read by the first kind that claims it."""
    if options.raters and (options.label or options.label_type not in (None, "class")):
        raise InputError("raters= gives the labels, which are classes. Leave out label= and label_type=.")
    roles = Roles(sheet.cells, sheet.name, options)
    drafts = (schema.claim(sheet, roles, options) for schema in schemas_for(options))
    if (draft := next(filter(None, drafts), None)) is None:
        raise InputError(
            f'{sheet.name} has no inputs of the kind "{options.kind}" among its columns {listed(sheet.cells)}. '
            "Name their column, or leave out kind=."
        )
    settle_roles(roles, options)
    if options.group is None and (group := roles.taken.get("group")) and not options.terms:
        draft.notes.append(f'Rows with one "{group}" stay on one side of a split. If that is not meant, ignore= it.')
    draft.separator, draft.raters = sheet.separator, roles.raters
    return draft


def schemas_for(options: Options) -> list[type[Schema]]:
    """The kinds to ask, in turn."""
    asked = (each for name, each in SCHEMAS.items() if options.kind in (None, name) or each.turn < 0)
    return sorted(asked, key=lambda schema: schema.turn)


def check_keywords(schema: Schema, options: Options) -> None:
    """Refuse a `kind` other than the schema's, and the keywords that belong to other kinds."""
    own = {keyword for layer in schema.layers for keyword in layer.keywords}
    others = (keyword for kind in SCHEMAS.values() for keyword in kind.keywords if keyword not in own)
    options.refuse(described(schema.kind), *dict.fromkeys(others))
    if options.kind and options.kind not in (layer.kind for layer in schema.layers):
        raise InputError(f'These inputs are {described(schema.kind)}, not of the kind "{options.kind}". Check kind=.')


def settle_roles(roles: Roles, options: Options) -> None:
    """Find the columns of label, patient, site and group, among those that the inputs have not taken."""
    for role in ROLES[bool(options.raters) :]:
        # A column of patients that `each-row` overrules still joins an export, and is no feature.
        if options[role] in (None, EACH_ROW):
            roles.settle(role)


def _frame_of(values: dict[str, Any]) -> pd.DataFrame:
    """A DataFrame from a dict of one row, or from a dict of columns."""
    if not any(map(is_list_like, values.values())):
        return pd.DataFrame([values])
    if len({len(each) for each in values.values() if isinstance(each, Sized) and is_list_like(each)}) > 1:
        raise InputError(f"The columns {listed(values)} differ in length. Give each a value, or None, for every row.")
    return pd.DataFrame(values)


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def is_upload(item: Any) -> bool:
    """Whether it is an open file or a file's bytes. A DataFrame may have a column called "read"."""
    return isinstance(item, bytes) or callable(getattr(item, "read", None))


def existing(item: Any) -> Path:
    if not os.path.exists(path := Path(item).expanduser()):  # noqa: PTH110 - Path.exists raises on long names
        raise InputError(f'There is no file or folder "{item}". Check the path.')
    return path


def compiled(keyword: str, pattern: str, flags: int = 0) -> re.Pattern[str]:
    try:
        return re.compile(pattern, flags)
    except re.error as error:
        raise InputError(f'{keyword}="{pattern}" is not a valid pattern: {error}. Mend it.') from error


def text_columns(values: Mapping[str, list[str]], index: pd.Index) -> dict[str, pd.Series]:
    """Lists as columns, missing where empty."""
    return {name: as_strings(pd.Series(cells, index=index, dtype=object)) for name, cells in values.items()}
