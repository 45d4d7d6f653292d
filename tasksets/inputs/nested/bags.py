"""Sets of instances, such as a slide's patches, as inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.common.cache import unordered_digest
from tasksets.common.errors import InputError, listed
from tasksets.common.faults import faults_of
from tasksets.common.options import ROLES, Options
from tasksets.common.registry import register
from tasksets.common.text import as_strings
from tasksets.inputs.base import Draft, Rows, Schema, Source, is_path
from tasksets.inputs.lists import ListSource
from tasksets.sheets.columns import matching
from tasksets.sheets.sheet import is_sheet


@dataclass(frozen=True, eq=False, repr=False)
class Bags(ListSource):
    """Bags of instances. Each item is a bag's rows of `instances`, and `column` names the bags in their sheet."""

    kind = "bag"
    instances: Source
    column: str = "bag"

    def load(self, row: int) -> list[Any]:
        return list(map(self.instances.load, self.items[row]))

    @property
    def schema(self) -> "BagSchema":
        return BagSchema(self.column, self.instances.schema)

    def as_bags(self) -> "Bags":
        return self

    def concatenate(self, sources: Sequence["Bags"]) -> "Bags":
        starts = np.cumsum([0, *(len(source.instances) for source in sources)])
        members = [rows + start for source, start in zip(sources, starts, strict=False) for rows in source.items]
        return Bags(members, self.instances.joined([source.instances for source in sources[1:]]), self.column)

    def conformed(self, schema: Schema, keep: bool = False) -> "Bags":
        return replace(self, instances=self.instances.conformed(schema.inner, keep)) if schema.inner else self

    def features(self, rows: Rows) -> pd.DataFrame:
        """The features of each bag's first instance. A column that states the bag's label does so in each row."""
        return self.instances.features(np.array([members[0] for members in self.at(rows)], int))

    def notes(self) -> dict[str, str]:
        return self.instances.notes()

    def identifiers(self, rows: Rows, table: pd.DataFrame) -> dict[str, Any]:
        return {"input": table["bag"]}

    def flat(self, rows: Rows) -> tuple[Rows, list[int]]:
        """These bags' instances one after another, and how many each has."""
        members = self.at(rows)
        return np.concatenate([np.empty(0, np.intp), *members]), list(map(len, members))

    def places(self, row: int) -> int | pd.Index:
        """Where a bag's instances lie, if they have places; or else their count."""
        return len(self.items[row])

    def keys(self, rows: Rows) -> list[str]:
        return list(map(unordered_digest, self._by_bag(rows, self.instances.keys)))

    def identities(self, rows: Rows) -> list[str | None]:
        return [unordered_digest(bag) if bag else None for bag in self._by_bag(rows, self.instances.identities)]

    def _by_bag(self, rows: Rows, digests_of: Callable[[Rows], Iterable[str | None]]) -> list[list[str]]:
        """For each bag, the digests of those of its instances that have one."""
        members, sizes = self.flat(rows)
        digests = iter(digests_of(members))
        return [list(filter(None, islice(digests, size))) for size in sizes]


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
            if found := matching(column, draft.table):
                names = as_strings(draft.table[found]).copy()
                bare = np.flatnonzero(names.isna()).tolist() if self.takes_files else []
                for row in faults_of(draft.source.load, bare):
                    names.iloc[row] = path = draft.table["path"].iloc[row]  # It fails as a bag of its own.
                    draft.notes.append(f'"{path}" cannot be read, and any bag that it belongs to lacks it.')
            elif isinstance(item, pd.DataFrame) or (is_path(item) and not Path(item).is_dir()):
                in_sheet = not is_path(item) or is_sheet(Path(item))
                what = f'a column "{column}"' if in_sheet else "a folder or a list for each"
                raise InputError(f"This model takes bags, and input {number} does not say what they are. Give {what}.")
            else:
                names = str(item) if is_path(item) else str(number)
            # A model of unlabelled bags has no use for these, so they may differ within one.
            table = draft.table.drop(columns=["label", "group"], errors="ignore").assign(bag=names)
            drafts.append(Draft(*gathered(draft.source, table, column), notes=draft.notes))
        return Draft.joined(drafts)


def gathered(instances: Source, table: pd.DataFrame, column: str) -> tuple[Bags, pd.DataFrame]:
    """A bag for each value of `bag` in the instances' table, and the columns on which each bag's rows agree."""
    if (bare := table["bag"].isna()).any():
        raise InputError(f'Sample {bare.argmax() + 1} has no value in "{column}". Give every row a bag.')
    by_bag = table.groupby(pd.factorize(table["bag"])[0])
    mixed = by_bag.nunique() > 1
    for role in mixed.columns[mixed.any()].intersection(ROLES):
        rows = by_bag.get_group(mixed[role].idxmax())
        raise InputError(
            f'The bag "{rows["bag"].iloc[0]}" has several {role}s: {listed(rows[role].dropna().unique())}. '
            f"A bag has one. Mend the rows, or give bags of different {role}s different names."
        )
    agreed = by_bag[mixed.columns[~mixed.any()]].first().assign(instances=by_bag.size())
    return Bags([by_bag.indices[bag] for bag in agreed.index], instances, column), agreed
