"""Sets of instances, such as a slide's patches, as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.common.cache import unordered_digest
from tasksets.common.errors import InputError, listed
from tasksets.common.options import ROLES, Options
from tasksets.common.registry import register
from tasksets.common.text import as_strings
from tasksets.inputs.base import Draft, Rows, Schema, Source, is_path
from tasksets.sheets.columns import matching
from tasksets.sheets.sheet import is_sheet


class Bags(Source):
    """Bags of instances. `members` holds each bag's rows of `instances`; `column` names the bags in their sheet."""

    kind = "bag"

    def __init__(self, instances: Source, members: Sequence[Rows], column: str = "bag") -> None:
        self.instances, self.members, self.column = instances, list(members), column

    def __len__(self) -> int:
        return len(self.members)

    def load(self, row: int) -> list[Any]:
        return [self.instances.load(member) for member in self.members[row]]

    @property
    def schema(self) -> "BagSchema":
        return BagSchema(self.column, self.instances.schema)

    def as_bags(self) -> "Bags":
        return self

    def concatenate(self, sources: Sequence["Bags"]) -> "Bags":
        starts = np.cumsum([0, *(len(source.instances) for source in sources)])
        members = [rows + start for source, start in zip(sources, starts, strict=False) for rows in source.members]
        return Bags(self.instances.joined([source.instances for source in sources[1:]]), members, self.column)

    def conformed(self, schema: Schema, keep: bool = False) -> "Bags":
        if schema.inner is None:
            return self
        return Bags(self.instances.conformed(schema.inner, keep), self.members, self.column)

    def features(self, rows: Rows) -> pd.DataFrame:
        """The features of each bag's first instance. A column that states the bag's label does so in each row."""
        return self.instances.features(np.array([self.members[row][0] for row in rows], np.intp))

    def notes(self) -> dict[str, str]:
        return self.instances.notes()

    def identifiers(self, rows: Rows, table: pd.DataFrame) -> dict[str, Any]:
        return {"input": table["bag"]}

    def take(self, rows: Rows) -> "Bags":
        return Bags(self.instances, [self.members[row] for row in rows], self.column)

    def flat(self, rows: Rows) -> tuple[Rows, list[int]]:
        """These bags' instances one after another, and how many each has."""
        members = [self.members[row] for row in rows]
        return np.concatenate([np.empty(0, np.intp), *members]), list(map(len, members))

    def places(self, row: int) -> int | pd.Index:
        """Where a bag's instances lie, if they have places; or else their count."""
        return len(self.members[row])

    def keys(self, rows: Rows) -> list[str]:
        return [unordered_digest(keys) for keys in self._by_bag(rows, self.instances.keys(self.flat(rows)[0]))]

    def identities(self, rows: Rows) -> list[str | None]:
        found = self._by_bag(rows, self.instances.identities(self.flat(rows)[0]))
        return [unordered_digest(telling) if (telling := [each for each in bag if each]) else None for bag in found]

    def _by_bag(self, rows: Rows, values: Sequence[str | None]) -> list[list[str]]:
        ends = np.cumsum(self.flat(rows)[1], dtype=int)
        return [part.tolist() for part in np.split(np.array(values, object), ends)[:-1]]


@register(Bags.kind)
@dataclass(frozen=True)
class BagSchema(Schema):
    """Reads sheets with the `column`, or a list whose items are each a bag: a folder, paths or an array."""

    default_encoder = "bag"
    noun, description = "bag", "bags"
    baggable, takes_bags, keywords = False, True, ("bag",)
    column: str
    inner: Schema

    def read(self, x: Any, options: Options) -> Draft:
        column = options.bag if isinstance(options.bag, str) else self.column
        drafts = []
        for number, item in enumerate(self.items(x) if isinstance(x, list | tuple | dict) else [x], start=1):
            draft = self.inner.read(item, replace(options, bag=None))
            if found := matching(column, draft.table.columns):
                names = as_strings(draft.table[found])
            elif isinstance(item, pd.DataFrame) or (is_path(item) and not Path(item).is_dir()):
                in_sheet = not is_path(item) or is_sheet(Path(item))
                what = f'a column "{column}"' if in_sheet else "a folder or a list for each"
                raise InputError(f"This model takes bags, and input {number} does not say what they are. Give {what}.")
            else:
                names = str(item) if is_path(item) else str(number)
            # A model of unlabelled bags has no use for these, so they may differ within one.
            table = draft.table.drop(columns=["label", "group"], errors="ignore").assign(bag=names)
            bags = gathered(draft.source, np.arange(len(table)), table.reset_index(drop=True), column)
            drafts.append(Draft(*bags, notes=draft.notes))
        return Draft.joined(drafts)


def gathered(instances: Source, rows: Rows, table: pd.DataFrame, column: str) -> tuple[Bags, pd.DataFrame]:
    """A bag for each value of the table's `bag`, and the columns on which each bag's rows agree."""
    if (bare := table["bag"].isna()).any():
        raise InputError(f'Sample {bare.argmax() + 1} has no value in "{column}". Give every row a bag.')
    codes, names = pd.factorize(table["bag"])
    by_bag = table.groupby(codes)
    mixed = by_bag.nunique() > 1
    for role in ROLES:
        if role in mixed and mixed[role].any():
            bag = int(mixed[role].argmax())
            raise InputError(
                f'The bag "{names[bag]}" has several {role}s: {listed(table[role][codes == bag].dropna().unique())}'
                f". A bag has one. Mend the rows, or give bags of different {role}s different names."
            )
    bags = by_bag[list(mixed.columns[~mixed.any()])].first().reset_index(drop=True)
    members = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return Bags(instances, members, column), bags.assign(instances=list(map(len, members)))
