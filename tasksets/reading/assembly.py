"""What every reader ends with: the columns label, patient, site and group, and the notes on them."""

import os
import re
from pathlib import Path

import pandas as pd

from tasksets.cohort import Cohort, Reading, own_patients
from tasksets.common.errors import InputError, counted, listed, unknown
from tasksets.common.options import EACH_ROW, FromPath, Options
from tasksets.inputs.base import Draft
from tasksets.inputs.schema import compiled
from tasksets.inputs.volumes import as_volumes
from tasksets.labels import LABEL_TYPES
from tasksets.labels.base import LabelType
from tasksets.labels.names import in_one_spelling
from tasksets.labels.raters import combine_labels, soft_labels
from tasksets.sheets.values import Cells


def assemble(draft: Draft, options: Options) -> Cohort:
    """The cohort of what a reader found."""
    roles = {
        role: in_one_spelling(_values(draft, role, options[role]), role, draft.notes)
        for role in ["patient", "site", "group", *(["bag"] if options.bag else [])]
    }
    has_labels = "label" in draft.columns or "label" in draft.found or bool(draft.raters)
    label_type = _label_type(draft, options, has_labels)
    cells = Cells(draft.table, draft.name, draft.separator, options.decimal, options.dates, draft.notes)
    if draft.raters:
        further = dict(soft_labels(combine_labels(draft.table[draft.raters]), len(draft.table)))
        labels = further.pop("label")
    else:
        labels, further = label_type.parse(_values(draft, label_type.role, options.label), cells), {}
    if bare := labels.isna().sum():
        named = has_labels or label_type.role in draft.columns
        hint = "" if named else " No column is spelled like a label: name one with label=."
        draft.notes.append(f"{counted(bare, 'row')} with no label, kept as unlabelled.{hint}")
    if "path" in draft.found:
        roles["path"] = draft.found["path"].astype("str")
        _check_repeats(draft, labels)
    further |= label_type.further_columns(labels, draft, cells, options.time)
    patients, known = _patients(draft, roles["patient"], options.patient == EACH_ROW)
    own = {"label": labels, **roles, "patient": patients, "group": roles["group"].fillna(patients), **further}
    # The label's column goes, or `without_labels` would leave the labels in the table. So does one that is already
    # called by its role. Any other column with such a name is kept under another.
    replaced = [column for role, column in draft.columns.items() if role == "label" or (role in own and column == role)]
    # The table is changed in place, since each of pandas' methods would copy a wide one column by column.
    table = draft.table.drop(columns=replaced + draft.raters)
    table.columns = [f"source {name}" if name in own else name for name in table]
    for index, (name, values) in enumerate(own.items()):
        table.insert(index, name, values)
    table.index = pd.RangeIndex(len(table))
    reading = Reading(known, draft.named_labels, draft.columns, tuple(draft.notes), label_type.name)
    cohort = Cohort(table, as_volumes(draft.source, options.kind), reading)
    return cohort.in_bags(draft.columns.get("bag", "bag")) if options.bag else cohort


def _label_type(draft: Draft, options: Options, has_labels: bool) -> LabelType:
    """The type that was asked for. By default classes; or masks, where there are no others or only they were named."""
    only_masks = "mask" in draft.columns and (not has_labels or (options.mask and not options.label))
    label_type = LABEL_TYPES[options.label_type or draft.label_type or ("mask" if only_masks else "class")]
    if (role := label_type.role) != "label":
        if role not in draft.columns:
            raise InputError(f"{draft.name} has no column of {role}s. Name it with {role}=.")
        draft.columns.pop("label", None)
    return label_type


def _values(draft: Draft, role: str, given: FromPath | None) -> pd.Series:
    """Each row's value for a role: from its column, from what the reader found, or from the paths."""
    if role in draft.columns:
        return draft.table[draft.columns[role]]
    if given is None or (role, given) == ("patient", EACH_ROW):
        return draft.found.get(role, pd.Series(index=draft.table.index, dtype="str"))
    if isinstance(given, str) and (values := draft.found.get(given, draft.table.get(given))) is not None:
        return values
    if role != "label" and "path" in draft.found:
        if callable(given) or re.search(r"[\\(\[^$*+]", given):
            return _from_paths(draft, role, given)
        if draft.table.empty:
            raise InputError(
                f'{draft.name} has no column "{given}". For files, {role}= takes a pattern, such as "^(.+?)_".'
            )
    if callable(given):
        raise InputError(f"{role}= is a function of a path, and {draft.name} lists no files. Name a column.")
    raise unknown("column", given, draft.table)


def _from_paths(draft: Draft, role: str, given: FromPath) -> pd.Series:
    paths = [Path(path) for path in draft.found["path"]]
    values = [given(path) for path in paths] if callable(given) else _matches(role, given, paths, draft.folder)
    if unmatched := [path.name for path, value in zip(paths, values, strict=True) if value in (None, "")]:
        raise InputError(
            f"{role}= finds nothing in {counted(len(unmatched), 'file')}: {listed(unmatched)}. "
            "Widen the pattern, or rename the files."
        )
    return pd.Series(list(map(str, values)), index=draft.table.index, dtype="str")


def _matches(role: str, pattern: str, paths: list[Path], folder: Path | None) -> list[object]:
    search = compiled(role, pattern).search
    matches = [search(path.name) for path in paths]
    if "/" in pattern or not any(matches):
        inside = (path.relative_to(folder) if folder and path.is_relative_to(folder) else path for path in paths)
        matches = [search(path.as_posix()) for path in inside]
    return [match and ("-".join(filter(None, match.groups())) if match.groups() else match[0]) for match in matches]


def _check_repeats(draft: Draft, labels: pd.Series) -> None:
    inputs = draft.found.get("input", draft.found["path"].map(os.path.realpath))
    clashes = labels[labels.groupby(inputs).transform("nunique") > 1]
    if cases := [
        f'"{draft.found["path"][rows.index[0]]}" as {listed(rows.dropna().unique())} '
        f"(rows {', '.join(map(str, rows.index[:6]))})"
        for _, rows in clashes.groupby(inputs, sort=False)
    ]:
        raise InputError(
            f"{draft.name} has {counted(len(cases), 'file')} under two labels: {'; '.join(cases[:20])}. "
            "Keep one label for each."
        )
    if again := inputs.duplicated().sum():
        draft.notes.append(f"{counted(again, 'row')} with the file of an earlier row.")


def _patients(draft: Draft, patients: pd.Series, each_row: bool) -> tuple[pd.Series, bool]:
    if each_row:
        return own_patients(patients.index), True
    if len(bare := patients.index[patients.isna()]) and "patient" in draft.columns:
        raise InputError(
            f'{draft.name} has {counted(len(bare), "row")} with no patient in "{draft.columns["patient"]}": '
            f"{', '.join(map(str, bare[:20]))}. "
            "Fill in or remove each, since a row of unknown patient could be on both sides of a split."
        )
    if 0 < len(bare) < len(patients):
        draft.notes.append(f"{counted(len(bare), 'file')} with no patient id, each taken for a patient.")
    return patients.fillna(own_patients(patients.index)), bare.empty
