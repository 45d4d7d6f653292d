"""Gathering a cohort's rows into bags."""

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort, own_patients
from tasksets.common.errors import InputError, listed
from tasksets.inputs.nested.bags import Bags
from tasksets.labels.text import SOFT


def in_bags(instances: Cohort, column: str) -> Cohort:
    """A sample for each value of the table's `bag`. It keeps the columns on which each bag's rows agree.

    `column` is what the source calls it, by which a predictor finds it in another sheet.
    """
    table = instances.table
    if instances.kind in ("question", "terms") or instances.label_type == "mask" or SOFT in table:
        raise InputError("Bags hold pictures, arrays or rows of a table, and have one plain label. Leave out bag=.")
    if (bare := table["bag"].isna()).any():
        raise InputError(f'Sample {bare.argmax() + 1} has no value in "{column}". Give every row a bag.')
    codes, names = pd.factorize(table["bag"])
    table = table.assign(patient=instances.known("patient"), group=instances.known("group"))
    by_bag = table.groupby(codes)
    mixed = by_bag.nunique() > 1
    for role in ("label", "patient", "site", "group"):
        if mixed[role].any():
            bag = int(mixed[role].argmax())
            raise InputError(
                f'The bag "{names[bag]}" has several {role}s: {listed(table[role][codes == bag].dropna().unique())}'
                f". A bag has one. Mend the rows, or give bags of different {role}s different names."
            )
    bags = by_bag[list(mixed.columns[~mixed.any()])].first().reset_index(drop=True)
    bags["patient"] = bags["patient"].fillna(own_patients(bags.index))
    bags["group"] = bags["group"].fillna(bags["patient"])
    members = np.split(instances.rows[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    return Cohort(
        bags.assign(instances=list(map(len, members))), Bags(instances.source, members, column), instances.reading
    )
