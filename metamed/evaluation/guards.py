"""What `evaluate` refuses, because the figures would be false or would single out patients."""

from collections.abc import Sequence
from dataclasses import replace

from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.fingerprints import Fingerprints

_MOST_GROUPS = 20


def measurable(cohort: Cohort) -> Cohort:
    """The labelled rows, if figures from them can be trusted."""
    if not cohort.reading.patients_known:
        raise InputError(
            "No patients are known for this cohort, so one patient could be both an example and a query, and the "
            'figures would be false. Give them with patient=, or say patient="each-row" if no two rows share one.'
        )
    if not len(cohort.labelled()):
        raise InputError("The cohort has no labelled rows. Name the label column with label=.")
    refuse_leakage(labelled := cohort.take(cohort.column("label").notna()))
    # In one of hundreds of support sets, an honest feature can sort the classes by chance.
    labelled.reading = replace(labelled.reading, audited=True)
    return labelled


def group_columns(cohort: Cohort, by: str | Sequence[str]) -> list[str]:
    columns = [by] if isinstance(by, str) else list(by)
    for column in columns:
        if cohort.column(column).nunique() > _MOST_GROUPS or column in ("patient", "group", "path"):
            raise InputError(
                f'Column "{column}" names individuals or has over {_MOST_GROUPS} values. '
                "Break the results down by a coarser column."
            )
    return list(dict.fromkeys(["site"] * (1 < cohort.column("site").nunique() <= _MOST_GROUPS) + columns))


def refuse_seen(fingerprints: Fingerprints, cohort: Cohort, name: str) -> list[str]:
    """Returns a note where it cannot be told."""
    if shared := fingerprints.shared(cohort):
        what, count = next(iter(shared.items()))
        remedy = (
            ""
            if what in ("input", "row")
            else f" If these are other people with the same {what} ids, give the ids a prefix."
        )
        raise InputError(
            f'"{name}" was trained on or adapted to the same {what} as {counted(count, "row")} of this cohort, so the '
            f"figures would be false. Evaluate on the other side of a cohort.split.{remedy}"
        )
    if fingerprints.probably_saw(cohort):
        raise InputError(
            f'"{name}" was trained on or adapted to many of the same patients as this cohort has, by the coarse '
            "summary in its file, so the figures would be false. Evaluate on other patients."
        )
    if fingerprints.complete:
        return []
    doubt = "Only a large overlap could be ruled out." if fingerprints.summaries else "That could not be checked."
    return [f'"{name}" came without its companion file, so it may have seen some of these patients. {doubt}']
