"""Cutting a cohort into the groups by which results are broken down."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

_MOST_GROUPS, _BANDS = 20, 4
_FEWEST_PATIENTS = 5  # A value that fewer patients share could name them.


def group_columns(cohort: Cohort, by: str | Sequence[str]) -> list[str]:
    """The site, if there are several, and the columns that were asked for."""
    columns = [by] if isinstance(by, str) else list(by)
    for column in columns:
        if column in ("patient", "group", "path") or _values(cohort, column).nunique() > _MOST_GROUPS:
            raise InputError(
                f'Column "{column}" names individuals or has over {_MOST_GROUPS} values. '
                "Break the results down by a coarser column."
            )
    return list(dict.fromkeys(["site"] * (1 < cohort.column("site").nunique() <= _MOST_GROUPS) + columns))


def subgroups(cohort: Cohort, column: str, rows: np.ndarray) -> list[tuple[str, str, np.ndarray]]:
    """For each group of the column: "by" the column, the group's name, and a mask over `rows`.

    Groups of very few patients are merged. Those of numbers come in their order.
    """
    values = _values(cohort, column).fillna("(missing)").to_numpy(str)[rows]
    patients = pd.Series(cohort.units[rows]).groupby(values).transform("nunique")
    values = np.where(patients < _FEWEST_PATIENTS, "(small groups)", values)
    lowest = _numbers(cohort, column).iloc[rows].groupby(values).min()
    return [(f"by {column}", name, values == name) for name in lowest.sort_values(kind="stable").index]


def _numbers(cohort: Cohort, column: str) -> pd.Series:
    return pd.to_numeric(cohort.column(column).astype("str").str.replace(",", "."), errors="coerce")


def _values(cohort: Cohort, column: str) -> pd.Series:
    """The column as text. Numbers that are too varied to be groups are cut at their quartiles."""
    texts, numbers = cohort.column(column).astype("str"), _numbers(cohort, column)
    most = np.clip(cohort.column("patient").nunique() // _FEWEST_PATIENTS, _BANDS, _MOST_GROUPS)
    if column == "site" or numbers.nunique() <= most:
        return texts
    # The outer bands are left open, since the highest age may be one patient's.
    ends = numbers.quantile(np.arange(1, _BANDS) / _BANDS, interpolation="lower").unique()
    inner = [f"over {low:g} to {high:g}" for low, high in pairwise(ends)]
    names = [f"up to {ends[0]:g}", *inner, f"over {ends[-1]:g}"]
    return pd.cut(numbers, [-np.inf, *ends, np.inf], labels=names, ordered=False).astype("str").fillna(texts)
