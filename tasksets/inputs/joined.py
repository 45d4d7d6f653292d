"""The inputs of several cohorts, one after another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, listed
from tasksets.inputs.arrays import ArraySource
from tasksets.inputs.base import PictureSource, Rows, Source
from tasksets.inputs.files.source import Files
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.nested.questions import Questions
from tasksets.inputs.table import TableRows
from tasksets.inputs.terms import Terms

T = TypeVar("T")


def join_sources(sources: Sequence[Any]) -> Source:
    """Raises `InputError` where no one encoder could read them all."""
    kinds = {source.kind for source in sources}
    if kinds == {"table"}:
        return _tables(sources)
    if kinds == {"terms"}:
        return _terms(sources)
    if kinds == {"question"}:
        questions = [question for source in sources for question in source.questions]
        return Questions(join_sources([source.pictures for source in sources]), questions)
    if kinds == {"bag"}:
        starts = np.cumsum([0, *(len(source.instances) for source in sources)])
        members = [rows + start for source, start in zip(sources, starts, strict=False) for rows in source.members]
        return Bags(join_sources([source.instances for source in sources]), members, sources[0].column)
    if not kinds <= {"picture", "array"}:
        raise InputError(f"Inputs of the kinds {listed(sorted(kinds))} cannot be combined. Keep to one kind.")
    if all(isinstance(source, Files) for source in sources):
        return Files(location for source in sources for location in source.locations)
    firsts = [source.stack(np.zeros(1, int)) for source in sources if source.kind == "array" and len(source)]
    # Stacking bytes with floats would change what their values mean.
    if kinds == {"array"} and len({(first.shape, first.dtype) for first in firsts}) <= 1:
        return JoinedArrays(sources)
    if vectors := [f"{first.shape[1:]} {first.dtype}" for first in firsts if first.ndim < 3]:
        raise InputError(f"Vectors combine only with vectors of one length and type, and here are {listed(vectors)}.")
    return JoinedPictures(sources)


class JoinedPictures(PictureSource):
    """Each input keeps the key that it has in its own source, and with it what was cached."""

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


class JoinedArrays(JoinedPictures, ArraySource):
    """Arrays of one shape, which stay arrays."""

    kind = ArraySource.kind

    def stack(self, rows: Rows) -> NDArray[Any]:
        return np.stack(self._gather(rows, lambda source, places: source.stack(places)))


def _tables(sources: Sequence[TableRows]) -> TableRows:
    types = sources[0].columns
    for source in sources[1:]:
        if odd := [name for name in {*types, *source.columns} if types.get(name) != source.columns.get(name)]:
            raise InputError(
                f"Tables need the same features in the same types, and these differ in {listed(sorted(odd))}. "
                "Read each with the same features= and categories=."
            )
    named = frozenset.intersection(*(source.named for source in sources))
    return TableRows(pd.concat([source.frame for source in sources], ignore_index=True), named)


def _terms(sources: Sequence[Terms]) -> Terms:
    ontologies = [source.ontology for source in sources if source.ontology]
    if any(ontology != ontologies[0] for ontology in ontologies):
        raise InputError("The cohorts were read with different ontologies. Give each the same ontology=.")
    return Terms(
        [terms for source in sources for terms in source.terms], sources[0].column, next(iter(ontologies), None)
    )
