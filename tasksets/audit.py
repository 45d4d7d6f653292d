"""What a cohort holds, and what in it would make a result false."""

import textwrap
from collections.abc import Iterable, Iterator

import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import ROLES
from tasksets.common.splits import linked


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
    return cohort.labelling.leaking_columns(features, cohort.column("label"), patients)


def describe(cohort: Cohort) -> str:
    """The text of `metamed inspect`. It opens every file, and lists those that it cannot read."""
    table = pd.DataFrame({name: cohort.column(name) for name in ROLES})
    try:
        inputs, cases, unreadable = cohort.identities, cohort.source.cases(cohort.rows), ""
    except InputError as error:
        inputs = cases = [None] * len(table)
        unreadable = str(error).replace("\n  ", "\n")
    table = table.assign(input=inputs, case=cases, samples=table.index)
    table["unit"] = linked(table["patient"], table["group"], table["input"])
    headline = [counted(len(cohort), cohort.source.schema.noun), cohort.labelling.headline(cohort.classes)]
    if cohort.reading.patients_known:
        table["patients"] = table["patient"]
        headline.append(counted(table["patient"].nunique(), "patient"))
    else:
        headline.append("patients unknown")
    if not table["group"].equals(table["patient"]):
        table["groups"] = table["group"]
        headline.append(counted(table["group"].nunique(), "group"))
    summary = cohort.labelling.summary(table)
    if sites := table["site"].nunique():
        headline.append(counted(sites, "site"))
        if bare := table["site"].isna().sum():
            summary["Sites"] += f"\n{counted(bare, 'sample')} with no site."
    if bare := table["label"].isna().sum():
        headline.append(f"{bare:,} unlabelled")
    columns = {role: f'"{column}"' for role, column in cohort.reading.columns.items()}
    sections = {
        "Columns": "\n".join(f"{title + ':':<12}{text}" for title, text in (columns | cohort.source.notes()).items()),
        "Notes": _bullets(cohort.reading.notes),
        **summary,
        "Cannot be read": unreadable,
        "What could make a result false": _bullets(_risks(cohort, table)) or "Nothing was found.",
    }
    blocks = [f"{title}\n{textwrap.indent(text, '  ')}" for title, text in sections.items() if text]
    # Labels come from files, and must not steer the terminal.
    text = "\n\n".join([", ".join(headline), *blocks])
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def _bullets(sentences: Iterable[str]) -> str:
    wrapper = textwrap.TextWrapper(110, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, sentences))


def _risks(cohort: Cohort, table: pd.DataFrame) -> Iterator[str]:
    if not cohort.reading.patients_known:
        yield (
            "No patients are known, so one patient could be on both sides of a split. "
            'Give patient=, or patient="each-row" if no two samples share one.'
        )
    elif len(table) > 1 and table["patient"].nunique() == 1:
        yield f'All samples have the patient "{table["patient"][0]}", as anonymisers leave it. Give patient=.'
    names = cohort.column("path" if cohort.has_column("path") else "patient")
    remedies = [
        ("input", "patient", "They are kept on one side of every split."),
        ("case", "label", "Mend the labels."),
    ]
    for same, column, remedy in remedies:
        clashes = names[table.groupby(same)[column].transform("nunique") > 1]
        if cases := [listed(copies, 3) for _, copies in clashes.groupby(table[same], sort=False)]:
            yield f"{counted(len(cases), 'input')} under two or more {column}s: {'; '.join(cases[:5])}. {remedy}"
    for column, reason in leaking_columns(cohort).items():
        yield f'"{column}" gives the label away: {reason}. Put it in ignore=, or in features= if it is known in time.'
    yield from cohort.labelling.risks(table)
