"""What a predictor is asked about, as an unlabelled cohort with the inputs in the order given."""

from typing import Any

import pandas as pd

from tasksets.cohort import Cohort, Reading, own_patients
from tasksets.common.options import Options
from tasksets.inputs.pictures import ArraySchema
from tasksets.inputs.schema import Schema


def read_inputs(x: Any, schema: Schema | None = None, **settings: Any) -> Cohort:
    """By default `x` is arrays or paths of pictures. `settings` are keywords of `Cohort.read`, such as `encoding`.

    The table has `path` for files, and `patient` where a sheet, a header or a packet gives one.
    """
    if isinstance(x, Cohort):
        return x
    draft = (schema or ArraySchema([])).read(x, Options.of(settings))
    table = draft.table.reset_index(drop=True)
    known = "patient" in table and bool(table["patient"].notna().all())
    blank = pd.Series(index=table.index, dtype="str")
    patients = table.get("patient", blank).astype("str").fillna(own_patients(table.index))
    table = table.assign(label=blank, patient=patients, site=table.get("site", blank).astype("str"), group=patients)
    return Cohort(table, draft.source, Reading(known, notes=tuple(draft.notes)))
