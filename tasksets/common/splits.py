"""Splitting rows so that nobody is on both sides."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from tasksets.common.errors import InputError, unknown

Rows = NDArray[np.intp]


def linked(*columns: pd.Series) -> Rows:
    """Number the rows, alike for those that a chain of equal values in any of the columns joins."""
    count = len(columns[0])
    starts, ends = [], []
    for column in columns:
        codes = pd.factorize(column)[0]
        rows = np.flatnonzero(codes >= 0)
        first = np.unique(codes[rows], return_index=True)[1]
        starts.append(rows)
        ends.append(rows[first][codes[rows]])
    edges = np.concatenate(starts), np.concatenate(ends)
    graph = scipy.sparse.coo_array((np.ones(len(edges[0]), bool), edges), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.intp)


def apart_from(named: np.ndarray, units: Rows) -> tuple[Rows, Rows]:
    """The rows that share no unit with those where `named` is true, and those rows."""
    return np.flatnonzero(~np.isin(units, units[named])), np.flatnonzero(named)


def split_rows(values: pd.Series, what: str, names: Any, units: Callable[[], Rows]) -> tuple[Rows, Rows]:
    """`apart_from` the rows whose value is among `names`. Names are checked first, as units may take long."""
    wanted = [str(names)] if np.isscalar(names) else [str(name) for name in names]
    if not wanted:
        raise InputError(f"Name at least one {what} to split off.")
    present = set(values.dropna())
    for name in wanted:
        if name not in present:
            raise unknown(what, name, present)
    return apart_from(values.isin(wanted).to_numpy(), units())


def split_share(units: Rows, share: float, seed: int) -> tuple[Rows, Rows]:
    """The rows of the other units, and those of a random share of them."""
    distinct = np.unique(units)
    if not 0 < share < 1 or len(distinct) < 2:
        raise InputError(f"share={share} must lie between 0 and 1, and the cohort needs 2 patients to be split.")
    count = np.clip(round(share * len(distinct)), 1, len(distinct) - 1)
    return apart_from(np.isin(units, np.random.default_rng(seed).permutation(distinct)[:count]), units)
