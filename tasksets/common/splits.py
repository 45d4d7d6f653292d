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
    """A number for each row, shared by the rows that a chain of equal values in any of the columns joins."""
    count = len(columns[0])
    rows, firsts = np.arange(count), []
    for column in columns:  # Each row is joined to the first one with its value. A missing value joins nothing.
        codes = pd.factorize(column)[0]
        _, first, value = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(np.where(codes < 0, rows, first[value]))
    edges = np.tile(rows, len(columns)), np.concatenate(firsts)
    graph = scipy.sparse.coo_array((np.ones(count * len(columns), bool), edges), shape=(count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.intp)


def apart_from(named: np.ndarray, units: Rows) -> tuple[Rows, Rows]:
    """The rows that share no unit with those where `named` is true, and those rows."""
    return np.flatnonzero(~np.isin(units, units[named])), np.flatnonzero(named)


def split_rows(values: pd.Series, what: str, names: Any, units: Callable[[], Rows]) -> tuple[Rows, Rows]:
    """`(rest, named)`, where the named rows have a value among `names`. Slow `units` are called for last."""
    wanted = [str(name) for name in ([names] if np.isscalar(names) else names)]
    if not wanted:
        raise InputError(f"Name at least one {what} to split off.")
    present = set(values.dropna())
    for name in wanted:
        if name not in present:
            raise unknown(what, name, present)
    return apart_from(values.isin(wanted).to_numpy(), units())


def split_share(
    units: Rows, share: float, seed: int | np.random.Generator, strata: Rows | None = None, fewest: int = 1
) -> tuple[Rows, Rows]:
    """`(rest, held)`: the rows of the other units, and those of a random share of the units.

    Args:
        units: A number for each row, shared by those that must stay together.
        strata: A number for each row, such as its class. Each stratum gives that share of its own units.
        fewest: The fewest units of a stratum on either side. A stratum too small for that gives none.
    """
    if not 0 < share < 1:
        raise InputError(f"share={share} must lie between 0 and 1.")
    rng, held = np.random.default_rng(seed), np.zeros(units.max(initial=0) + 1, bool)
    for _, rows in pd.Series(units).groupby(np.zeros(len(units)) if strata is None else strata):
        own = rng.permutation(np.unique(rows))
        if len(own) >= 2 * fewest:
            wanted = np.clip(round(share * len(own)), fewest, len(own) - fewest)
            # A unit may be in several strata, and held already.
            held[own[~held[own]][: max(0, wanted - held[own].sum())]] = True
    return apart_from(held[units], units)


def fold_numbers(units: Rows, count: int, strata: Rows, seed: int | None = None) -> Rows:
    """Each row's fold for cross-validation, from 0 to `count - 1`. A unit's rows are in one fold.

    The units of each stratum are dealt out in turn, in the order of their numbers or shuffled by the `seed`.
    A unit's stratum is that of its first row.
    """
    first = pd.Series(strata).groupby(units).first()
    if seed is not None:
        first = first.sample(frac=1, random_state=seed)
    return first.groupby(first).cumcount().reindex(units).to_numpy() % count
