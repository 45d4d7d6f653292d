"""Several cohorts as one source of episodes."""

from collections.abc import Mapping

import pandas as pd

from tasksets.cohort import STAND_IN, Cohort, Reading
from tasksets.common.errors import InputError
from tasksets.common.options import ROLES
from tasksets.common.text import in_one_piece
from tasksets.labels.raters import SOFT


def combine(cohorts: Mapping[str, Cohort]) -> Cohort:
    if not isinstance(cohorts, Mapping) or not cohorts or not all(isinstance(one, Cohort) for one in cohorts.values()):
        raise InputError('Give combine the cohorts by name, as in {"skin": skin, "blood": blood}.')
    if odd := [name for name in cohorts if not isinstance(name, str) or not name or "/" in name]:
        raise InputError(f'"{odd[0]}" cannot name a data set. Use text with no "/" in it.')
    table = pd.concat([_marked(name, cohort) for name, cohort in cohorts.items()], ignore_index=True)
    first, *rest = (cohort.own_source() for cohort in cohorts.values())
    table = table.assign(**{role: in_one_piece(table[role]) for role in (*ROLES, "dataset")})
    reading = Reading(
        patients_known=all(cohort.reading.patients_known for cohort in cohorts.values()),
        named_labels=all(cohort.reading.named_labels for cohort in cohorts.values()),
        notes=tuple(f"{name}: {note}" for name, cohort in cohorts.items() for note in cohort.reading.notes),
    )
    return Cohort(table, first.joined(rest), reading)


def _marked(name: str, cohort: Cohort) -> pd.DataFrame:
    """The cohort's table, with its name before each label and id. A stand-in's id still starts as one."""
    table = cohort.table.drop(columns=SOFT, errors="ignore").rename(columns={"dataset": "source dataset"})
    table["label"] = cohort.labelling.class_of(table["label"], "combined")
    for role in ROLES:
        table[role] = f"{name}/" + table[role]
    for role in ("patient", "group"):
        table[role] = table[role].str.replace(f"^([^/]*/)({STAND_IN})", r"\2\1", regex=True)
    return table.assign(dataset=name)
