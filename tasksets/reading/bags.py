"""Gathering a cohort's rows into bags."""

from tasksets.cohort import Cohort, own_patients
from tasksets.common.errors import InputError
from tasksets.inputs.nested.bags import gathered
from tasksets.labels.raters import SOFT


def in_bags(instances: Cohort, column: str) -> Cohort:
    """A sample for each value of the table's `bag`.

    `column` is what the source calls it, by which a predictor finds it in another sheet.
    """
    if not instances.schema.baggable or SOFT in instances.table:
        raise InputError("Bags hold pictures, arrays or rows of a table, and have one plain label. Leave out bag=.")
    table = instances.table.assign(patient=instances.known("patient"), group=instances.known("group"))
    source, bags = gathered(instances.source, instances.rows, table, column)
    bags["patient"] = bags["patient"].fillna(own_patients(bags.index))
    bags["group"] = bags["group"].fillna(bags["patient"])
    return Cohort(bags, source, instances.reading)
