"""What `evaluate` refuses, because the figures would be false."""

from dataclasses import replace

from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.fingerprints import Fingerprints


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


def refuse_seen(fingerprints: Fingerprints, cohort: Cohort, name: str, has_companion: bool = False) -> list[str]:
    """Refuse a cohort that a model has seen. Returns a note for the report if that cannot be ruled out."""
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
    which = f'"{name}" was made from a model that' if has_companion or len(fingerprints.hashes) else f'"{name}"'
    return [f"{which} was opened without its companion file, so it may have seen some of these patients. {doubt}"]
