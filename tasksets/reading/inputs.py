"""What a predictor is asked about, as an unlabelled cohort with the inputs in the order given."""

from typing import Any

import pandas as pd

from tasksets.cohort import Cohort, Reading, own_patients
from tasksets.common.options import Options
from tasksets.inputs.base import Schema
from tasksets.inputs.pictures import ArraySchema
from tasksets.inputs.schema import check_keywords

# What is an input, and of which type, was settled when the model was made.
OF_LABELLED = ("label", "label_type", "raters", "time", "mask", "features", "categories", "ontology")


def read_inputs(x: Any, schema: Schema | None = None, **settings: Any) -> Cohort:
    """`x` as a cohort of inputs that fit the schema, which by default is that of arrays and pictures.

    `settings` are keywords of `Cohort.read`, such as `encoding`. Those that cannot apply are refused.
    The table has `path` for files, and `patient` where a sheet, a header or a packet gives one.
    """
    options, schema = Options.of(settings), schema or ArraySchema([])
    if isinstance(x, Cohort):
        options.refuse("a Cohort", *settings)
        return x
    options.refuse("inputs to predict", *OF_LABELLED)
    check_keywords(schema, options)
    draft = schema.read(x, options)
    table = draft.table.reset_index(drop=True)
    given = table.reindex(columns=["patient", "site"]).astype("str")
    patients = given["patient"].fillna(own_patients(table.index))
    table = table.assign(label=pd.Series(dtype="str"), patient=patients, site=given["site"], group=patients)
    return Cohort(table, draft.source, Reading(not given["patient"].hasnans, notes=tuple(draft.notes)))
