"""What a cohort holds, and what in it would make a result false."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.splits import linked
from tasksets.common.text import folded
from tasksets.inputs.base import Rows
from tasksets.inputs.table import TableRows
from tasksets.inputs.terms import Terms
from tasksets.labels.text import findings_in

_MOST_ROWS = 50_000
# Sorted by a column that tells nothing, neighbours often differ in class. One that leaves this share of those
# differences is right about 98.5 times in 100.
_LEFT_OVER = 0.06
# The differences that chance must promise before their absence means anything: about 36 and 80 rows of two classes.
_FOR_CODES, _FOR_AMOUNTS = 18, 40
_MOST_CLASSES, _MOST_SITES = 40, 6
_SHOTS = (1, 5, 10, 20)


def refuse_give_aways(cohort: Cohort) -> None:
    """Refuse a cohort with a feature that states the label, from which any learner would seem perfect."""
    if reasons := give_aways(cohort):
        columns = " ".join(f'Column "{name}" gives the label away: {reason}.' for name, reason in reasons.items())
        raise InputError(f"{columns} Read the cohort with ignore= to leave it out, or name it in features= to keep it.")


def give_aways(cohort: Cohort) -> dict[str, str]:
    """A table's features that all but state the label, each with the reason. Those named in `features` are left out."""
    source = cohort.source
    if isinstance(source, TableRows) and cohort.label_type == "number":
        return _repeats_of_number(cohort, source)
    if not isinstance(source, TableRows) or len(cohort.classes) < 2:
        return {}
    # A patient's many rows are one piece of evidence, or any constant of a patient would seem to tell the class.
    keys = pd.DataFrame({name: cohort.column(name) for name in ("label", "patient")}).dropna().drop_duplicates()
    rows = np.random.default_rng(0).permutation(keys.index)[:_MOST_ROWS]
    labels = keys["label"].loc[rows].reset_index(drop=True)
    classes = pd.factorize(labels)[0]
    frame = source.frame.iloc[cohort.rows[rows]].reset_index(drop=True)
    reasons = {name: _reason(values, labels, classes) for name, values in frame.items() if name not in source.named}
    return {name: reason for name, reason in reasons.items() if reason}


def _repeats_of_number(cohort: Cohort, source: TableRows) -> dict[str, str]:
    rows = np.random.default_rng(0).permutation(len(cohort))[:_MOST_ROWS]
    frame = (
        source.frame.iloc[cohort.rows[rows]].select_dtypes("number").drop(columns=list(source.named), errors="ignore")
    )
    labels = pd.Series(cohort.column("label").to_numpy(float, na_value=np.nan)[rows], frame.index)
    ties = {
        name: abs(pd.concat([values, labels], axis=1).corr("spearman", _FOR_AMOUNTS).iloc[0, 1])
        for name, values in frame.items()
    }
    return {name: f"their rank correlation is {tie:.2f}" for name, tie in ties.items() if tie >= 0.95}


def _reason(values: pd.Series, labels: pd.Series, classes: Rows) -> str:
    filled = values.notna().to_numpy()
    codes = pd.factorize(values, sort=True)[0]
    if values.dtype == "str" and labels[filled].nunique() > 1 and values[filled].equals(folded(labels[filled])):
        return "it repeats the label"
    if _sorts_classes(filled.astype(np.intp), classes):
        return "whether it is empty tells the class"
    if _sorts_classes(codes, classes) or _sorts_classes(codes[filled], classes[filled]):
        return "each of its values belongs to one class"
    if values.dtype.kind == "f" and _sorts_classes(codes[filled], classes[filled], ordered=True):
        return "each class has its own range of it"
    return ""


def _sorts_classes(codes: Rows, classes: Rows, ordered: bool = False) -> bool:
    """Whether rows with one value, or with neighbouring ones if `ordered`, hardly ever differ in class."""
    if len(codes) < _FOR_CODES:
        return False
    order = np.argsort(codes, kind="stable")
    alike = np.ones(len(codes) - 1, bool) if ordered else np.diff(codes[order]) == 0
    compared = classes[order][1:][alike]
    if len(compared) < len(codes) / 2:
        return False
    shares = np.bincount(compared) / len(compared)
    by_chance = len(compared) * (1 - shares @ shares)
    borders = np.count_nonzero(shares) - 1 if ordered else 0
    changes = np.count_nonzero(np.diff(classes[order])[alike]) - borders
    allowed = float(_LEFT_OVER * (by_chance - borders))
    enough = by_chance - 2 * borders >= (_FOR_AMOUNTS if ordered else _FOR_CODES)
    return bool(enough and changes <= max(0.0, allowed - 1.5 * allowed**0.5))


def describe(cohort: Cohort) -> str:
    """The text of `metamed inspect`. It opens every file, and lists those that it cannot read."""
    table = pd.DataFrame({name: cohort.column(name) for name in ("label", "patient", "site", "group")})
    by_class = cohort.label_type == "class"
    try:
        table["input"], unreadable = pd.Series(cohort.identities, dtype="str"), []
        table["unit"] = cohort.units
    except InputError as error:
        table["input"], unreadable = None, str(error).splitlines()
        table["unit"] = linked(table["patient"], table["group"])
    sections = {
        "Columns": list(_columns(cohort)),
        "Notes": [_item(note) for note in cohort.reading.notes],
        "Classes": list(_classes(table, cohort.reading.patients_known)) if by_class else [],
        "Labels": [] if by_class else list(_labels(cohort, table)),
        "Sites": list(_sites(table, cohort.reading.patients_known, by_class)),
        "Largest episodes": list(_episodes(table)) if by_class else [],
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
    noun = {"picture": "picture", "array": "array", "table": "table row", "terms": "term list"}.get(
        cohort.kind, cohort.kind
    )
    patients = counted(table["patient"].nunique(), "patient") if cohort.reading.patients_known else "patients unknown"
    labels = {
        "class": counted(len(cohort.classes), "class", "classes"),
        "multilabel": counted(len(cohort.classes), "finding"),
    }.get(cohort.label_type, f"{cohort.label_type}s as labels")
    parts = [counted(len(cohort), noun), labels, patients]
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
    if isinstance(source := cohort.source, TableRows):
        for kind, title in [("number", "numbers:"), ("category", "categories:")]:
            if names := [name for name, found in source.columns.items() if found == kind]:
                yield f"{title:<12}{listed(names, 30)}"
    if isinstance(source, Terms):
        known = source.ontology
        yield f"{'ontology:':<12}" + (f"{known.version} ({len(known.ids):,} terms)" if known else "none given")


def _counts(table: pd.DataFrame, by: str, patients_known: bool) -> pd.DataFrame:
    rows = table.groupby(by)
    counts = pd.DataFrame({"samples": rows.size()})
    if patients_known:
        counts["patients"] = rows["patient"].nunique()
    if not table["group"].equals(table["patient"]):
        counts["groups"] = rows["group"].nunique()
    return counts.sort_values("samples", ascending=False, kind="stable")


def _grid(counts: pd.DataFrame) -> Iterator[str]:
    """The largest and the smallest rows, where there are too many for all."""
    half, hidden = _MOST_CLASSES // 2, len(counts) - _MOST_CLASSES
    shown = pd.concat([counts.head(half), counts.tail(half)]) if hidden > 0 else counts
    shown = shown.rename(index=lambda name: name if len(name) <= 60 else name[:57] + "...")
    lines = shown.rename_axis(index=None, columns=None).to_string().splitlines() if len(shown) else []
    yield from [*lines[: half + 1], f"... {hidden:,} more ...", *lines[half + 1 :]] if hidden > 0 else lines


def _classes(table: pd.DataFrame, patients_known: bool) -> Iterator[str]:
    counts = _counts(table, "label", patients_known)
    if table["site"].nunique() > _MOST_SITES:
        counts["sites"] = table.groupby("label")["site"].nunique()
    elif table["site"].nunique() > 1:
        by_site = table.groupby(["label", "site"]).size().unstack(fill_value=0)
        counts = counts.join(by_site.reindex(counts.index, fill_value=0).add_prefix("at "))
    return _grid(counts)


def _labels(cohort: Cohort, table: pd.DataFrame) -> Iterator[str]:
    labels = table["label"].dropna()
    if cohort.label_type == "multilabel":
        findings = table.loc[labels.index].assign(label=labels.map(findings_in)).explode("label")
        yield from _grid(_counts(findings, "label", cohort.reading.patients_known))
    elif cohort.label_type == "number" and len(labels):
        low, median, high = labels.astype(float).quantile([0, 0.5, 1])
        yield f"From {low:.4g} to {high:.4g}, with a median of {median:.4g}."
    else:
        yield f"{counted(len(labels), cohort.label_type)}."


def _sites(table: pd.DataFrame, patients_known: bool, by_class: bool) -> Iterator[str]:
    counts = _counts(table, "site", patients_known)
    yield from _grid(counts.assign(classes=table.groupby("site")["label"].nunique()) if by_class else counts)
    if 0 < (bare := int(table["site"].isna().sum())) < len(table):
        yield f"{counted(bare, 'sample')} with no site."


def _episodes(table: pd.DataFrame) -> Iterator[str]:
    """The smallest unit of a class gives its queries, and each patient outside that a shot."""
    units = table.groupby(["label", "unit"])["patient"].nunique().groupby("label")
    shots = (units.sum() - units.min()).sort_values(ascending=False)
    if (usable := shots[shots > 0]).size < 2:
        yield "None: an episode needs 2 classes, each with 2 patients or groups."
    else:
        for wanted in sorted({*(count for count in _SHOTS if count > usable.min()), usable.min()}):
            if (ways := int((usable >= wanted).sum())) >= 2:
                yield f"{ways}-way {wanted}-shot"
    if len(lone := shots.index[shots == 0]):
        yield f"In no episode, for want of a second patient or group: {listed(lone, 5)}."


def _risks(cohort: Cohort, table: pd.DataFrame) -> Iterator[str]:
    if not cohort.reading.patients_known:
        yield (
            "No patients are known, so one patient could be on both sides of a split. "
            'Give patient=, or patient="each-row" if no two samples share one.'
        )
    elif len(table) > 1 and table["patient"].nunique() == 1:
        yield f'All samples have the patient "{table["patient"].iloc[0]}", as anonymisers leave it. Give patient=.'
    copies = table[table["input"].notna() & table["input"].duplicated(keep=False)]
    names = cohort.column("path" if "path" in cohort.take([]).table else "patient")
    remedies = [("patient", "They are kept on one side of every split."), ("label", "Mend the labels.")]
    for column, remedy in remedies[: 1 if cohort.kind == "question" else 2]:
        clashes = copies[copies.groupby("input")[column].transform("nunique") > 1].groupby("input", sort=False)
        if clashes.ngroups:
            cases = [listed(names[rows.index], 3) for (_, rows), _ in zip(clashes, range(5), strict=False)]
            yield f"{counted(clashes.ngroups, 'input')} under two or more {column}s: {'; '.join(cases)}. {remedy}"
    for column, reason in give_aways(cohort).items():
        yield f'"{column}" gives the label away: {reason}. Put it in ignore=, or in features= if it is known in time.'
    if table["site"].nunique() > 1 and cohort.label_type == "class":
        by_site = table.groupby(["label", "site"]).size()
        totals = by_site.groupby(level="label").transform("sum")
        # A class that is nine tenths from one site is no surprise if nine tenths of all the others are too.
        here = by_site.groupby(level="site").transform("sum")
        skewed = (by_site >= 0.9 * totals) & (here - by_site < 0.75 * (by_site.sum() - totals))
        if len(lone := by_site[(by_site == totals) | skewed]):
            cases = [
                f'"{label}" ({count:,} of {totals[label, site]:,} at "{site}")'
                for (label, site), count in lone.head(12).items()
            ]
            yield (
                f"{counted(len(lone), 'class', 'classes')} from one site, or nearly: {', '.join(cases)}. "
                "A model could learn the site in place of the class."
            )
