"""What a cohort holds, and what in it would make a result false."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.splits import linked
from tasksets.labels import LABEL_TYPES


def refuse_leakage(cohort: Cohort) -> None:
    """Refuse a cohort with a feature that states the label, from which any learner would seem perfect."""
    if not cohort.reading.audited and (reasons := leaking_columns(cohort)):
        columns = " ".join(f'Column "{name}" gives the label away: {reason}.' for name, reason in reasons.items())
        raise InputError(f"{columns} Read the cohort with ignore= to leave it out, or name it in features= to keep it.")


def leaking_columns(cohort: Cohort) -> dict[str, str]:
    """A table's features that all but state the label, each with the reason. Those named in `features` are left out."""
    if (features := cohort.source.features(cohort.rows)).empty:
        return {}
    patients = cohort.column("patient" if cohort.reading.patients_known else "group")
    return LABEL_TYPES[cohort.label_type].leaking_columns(features, cohort.column("label"), patients)


def describe(cohort: Cohort) -> str:
    """The text of `metamed inspect`. It opens every file, and lists those that it cannot read."""
    table = pd.DataFrame({name: cohort.column(name) for name in ("label", "patient", "site", "group")})
    try:
        table["input"], unreadable = pd.Series(cohort.identities, dtype="str"), []
        table["case"], table["unit"] = pd.Series(cohort.source.cases(cohort.rows), dtype="str"), cohort.units
    except InputError as error:
        table["input"], table["case"], unreadable = None, None, str(error).splitlines()
        table["unit"] = linked(table["patient"], table["group"])
    summary = LABEL_TYPES[cohort.label_type].summary(table, cohort.reading.patients_known)
    if 0 < (bare := int(table["site"].isna().sum())) < len(table):
        summary["Sites"].append(f"{counted(bare, 'sample')} with no site.")
    sections = {
        "Columns": list(_columns(cohort)),
        "Notes": [_item(note) for note in cohort.reading.notes],
        **summary,
        "Cannot be read": [line.strip() for line in unreadable],
        "What could make a result false": [_item(risk) for risk in _risks(cohort, table)] or ["Nothing was found."],
    }
    blocks = [f"{title}\n" + textwrap.indent("\n".join(lines), "  ") for title, lines in sections.items() if lines]
    # Labels come from files, and must not steer the terminal.
    text = "\n\n".join([_headline(cohort, table), *blocks])
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def _item(text: str) -> str:
    return textwrap.fill(
        text, 110, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _headline(cohort: Cohort, table: pd.DataFrame) -> str:
    patients = counted(table["patient"].nunique(), "patient") if cohort.reading.patients_known else "patients unknown"
    parts = [
        counted(len(cohort), cohort.source.schema.noun),
        LABEL_TYPES[cohort.label_type].headline(cohort.classes),
        patients,
    ]
    if not table["group"].equals(table["patient"]):
        parts.append(counted(table["group"].nunique(), "group"))
    if sites := table["site"].nunique():
        parts.append(counted(sites, "site"))
    if bare := int(table["label"].isna().sum()):
        parts.append(f"{bare:,} unlabelled")
    return ", ".join(parts)


def _columns(cohort: Cohort) -> Iterator[str]:
    for role, column in cohort.reading.columns.items():
        yield f'{role + ":":<12}"{column}"'
    for title, note in cohort.source.notes().items():
        yield f"{title + ':':<12}{note}"


def _risks(cohort: Cohort, table: pd.DataFrame) -> Iterator[str]:
    if not cohort.reading.patients_known:
        yield (
            "No patients are known, so one patient could be on both sides of a split. "
            'Give patient=, or patient="each-row" if no two samples share one.'
        )
    elif len(table) > 1 and table["patient"].nunique() == 1:
        yield f'All samples have the patient "{table["patient"].iloc[0]}", as anonymisers leave it. Give patient=.'
    names = cohort.column("path" if cohort.has_column("path") else "patient")
    remedies = [
        ("input", "patient", "They are kept on one side of every split."),
        ("case", "label", "Mend the labels."),
    ]
    for same, column, remedy in remedies:
        copies = table[table[same].notna() & table[same].duplicated(keep=False)]
        clashes = copies[copies.groupby(same)[column].transform("nunique") > 1].groupby(same, sort=False)
        if clashes.ngroups:
            cases = [listed(names[rows.index], 3) for (_, rows), _ in zip(clashes, range(5), strict=False)]
            yield f"{counted(clashes.ngroups, 'input')} under two or more {column}s: {'; '.join(cases)}. {remedy}"
    for column, reason in leaking_columns(cohort).items():
        yield f'"{column}" gives the label away: {reason}. Put it in ignore=, or in features= if it is known in time.'
    yield from LABEL_TYPES[cohort.label_type].risks(table)
