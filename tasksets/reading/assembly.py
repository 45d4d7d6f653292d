"""What every reader ends with: the columns label, patient, site and group, and the notes on them."""

import os
import re
from pathlib import Path

import pandas as pd

from tasksets.cohort import Cohort, Reading, own_patients
from tasksets.common.errors import InputError, counted, listed, unknown
from tasksets.common.options import EACH_ROW, ROLES, FromPath, Options
from tasksets.common.text import in_one_piece
from tasksets.inputs.base import Draft
from tasksets.inputs.schema import compiled
from tasksets.inputs.volumes import as_volumes
from tasksets.labels import type_of_sheet
from tasksets.labels.base import LabelType
from tasksets.labels.names import in_one_spelling
from tasksets.labels.number import NO_TIME
from tasksets.labels.raters import SOFT, combine_labels, soft_labels
from tasksets.reading.bags import in_bags
from tasksets.sheets.values import Cells


def assemble(draft: Draft, options: Options) -> Cohort:
    roles = {role: _names(draft, role, options[role]) for role in ROLES[1:]}
    label_type = _label_type(draft, options)
    cells = Cells(draft.table, draft.name, draft.separator, options.decimal, options.dates, draft.notes)
    labels, further = _parsed_labels(draft, label_type, cells, options)
    _check_labels(draft, labels, label_type)
    further |= label_type.further_columns(labels, draft.source, draft.notes)
    roles = {"label": labels} | roles
    if options.bag:
        roles["bag"] = _names(draft, "bag", options.bag)
    if time := label_type.time_column(cells, options.time, draft.columns):
        draft.columns["time"] = time
        if time != NO_TIME:
            further["time"] = cells.parse(time, "number")
    patients, known = _patients(draft, roles["patient"], options.patient == EACH_ROW)
    roles |= {"patient": patients, "group": roles["group"].fillna(patients)}
    if "path" in draft.found:
        roles["path"] = draft.found["path"].astype("str")
    own = {role: in_one_piece(values) for role, values in roles.items()} | further
    # The label's column goes, or `without_labels` would leave the labels in the table. So does one that is already
    # called by its role. Any other column with such a name is kept under another.
    replaced = {column for role, column in draft.columns.items() if role == "label" or (role in own and column == role)}
    others = draft.table.drop(columns=[*replaced, *draft.raters])
    others.columns = [f"source {name}" if name in own else name for name in others.columns.tolist()]
    table = pd.concat([pd.DataFrame(own), others], axis=1)
    table.index = pd.RangeIndex(len(table))  # Each of pandas' methods would copy a wide table column by column.
    reading = Reading(known, draft.named_labels, draft.columns, tuple(draft.notes), label_type.name)
    cohort = Cohort(table, as_volumes(draft.source, options.kind), reading)
    return in_bags(cohort, draft.columns.get("bag", "bag")) if options.bag else cohort


def _label_type(draft: Draft, options: Options) -> LabelType:
    has_labels = "label" in draft.columns or "label" in draft.found or bool(draft.raters)
    masks_named = bool(options.mask and not options.label)
    label_type = type_of_sheet(options.label_type or draft.label_type, has_labels, "mask" in draft.columns, masks_named)
    if (role := label_type.role) != "label":
        if role not in draft.columns:
            raise InputError(f"{draft.name} has no column of {role}s. Name it with {role}=.")
        draft.columns.pop("label", None)
    return label_type


def _parsed_labels(
    draft: Draft, label_type: LabelType, cells: Cells, options: Options
) -> tuple[pd.Series, dict[str, pd.Series]]:
    """The labels as text in one form, and any further column that goes with them."""
    if draft.raters:
        labels, soft = soft_labels(combine_labels(draft.table[draft.raters]), len(draft.table))
        draft.found["label"] = labels.set_axis(draft.table.index)
        return draft.found["label"], {SOFT: soft.set_axis(draft.table.index)}
    if label_type.role not in draft.columns:
        cells = Cells(_values(draft, "label", options.label).to_frame("label"), draft.name)
    return label_type.parse(cells, draft.columns.get(label_type.role, "label"), draft.notes), {}


def _names(draft: Draft, role: str, given: FromPath | None) -> pd.Series:
    return in_one_spelling(_values(draft, role, given), role, draft.notes)


def _values(draft: Draft, role: str, given: FromPath | None) -> pd.Series:
    if role in draft.columns:
        values = draft.table[draft.columns[role]]
    elif given is None or (role, given) == ("patient", EACH_ROW):
        values = draft.found.get(role, pd.Series(index=draft.table.index, dtype="str"))
    elif isinstance(given, str) and (given in draft.found or given in draft.table):
        values = draft.found[given] if given in draft.found else draft.table[given]
    elif role != "label" and "path" in draft.found and (callable(given) or re.search(r"[\\(\[^$*+]", given)):
        values = _from_paths(draft, role, given)
    elif callable(given):
        raise InputError(f"{role}= is a function of a path, and {draft.name} lists no files. Name a column.")
    elif role != "label" and "path" in draft.found and not len(draft.table.columns):
        raise InputError(
            f'{draft.name} has no column "{given}". For files, {role}= takes a pattern, such as "^(.+?)_".'
        )
    else:
        raise unknown("column", given, draft.table.columns)
    return values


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


def _check_labels(draft: Draft, labels: pd.Series, label_type: LabelType) -> None:
    if bare := int(labels.isna().sum()):
        whole = label_type.role not in draft.columns and "label" not in draft.found
        hint = " No column is spelled like a label: name one with label=." if whole else ""
        draft.notes.append(f"{counted(bare, 'row')} with no label, kept as unlabelled.{hint}")
    if "path" in draft.found:
        _check_repeats(draft, labels)


def _check_repeats(draft: Draft, labels: pd.Series) -> None:
    inputs = draft.found.get("input", draft.found["path"].map(os.path.realpath))
    if not (again := int(inputs.duplicated().sum())):
        return
    clashes = labels.groupby(inputs, sort=False).transform("nunique") > 1
    if clashes.any():
        cases = [
            f'"{draft.found["path"][rows.index[0]]}" as {listed(rows.dropna().unique())} '
            f"(rows {', '.join(map(str, rows.index[:6]))})"
            for _, rows in labels[clashes].groupby(inputs[clashes], sort=False)
        ]
        raise InputError(
            f"{draft.name} has {counted(len(cases), 'file')} under two labels: {'; '.join(cases[:20])}. "
            "Keep one label for each."
        )
    draft.notes.append(f"{counted(again, 'row')} with the file of an earlier row.")


def _patients(draft: Draft, patients: pd.Series, each_row: bool) -> tuple[pd.Series, bool]:
    if each_row:
        return own_patients(patients.index), True
    if not (bare := patients.isna()).any():
        return patients, True
    if "patient" in draft.columns:
        rows = ", ".join(map(str, patients.index[bare][:20]))
        raise InputError(
            f'{draft.name} has {counted(int(bare.sum()), "row")} with no patient in "{draft.columns["patient"]}": '
            f"{rows}. Fill in or remove each, since a row of unknown patient could be on both sides of a split."
        )
    if not bare.all():
        draft.notes.append(f"{counted(int(bare.sum()), 'file')} with no patient id, each taken for a patient.")
    return patients.fillna(own_patients(patients.index)), False
