"""REDCap's exports, which spread one record over a row for each event and for each instance of a repeating form."""

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.text import as_strings

# As an export of raw data names them, and as one with labels does.
_EVENT = ("redcap_event_name", "Event Name")
_FORM = ("redcap_repeat_instrument", "Repeat Instrument")
_INSTANCE = ("redcap_repeat_instance", "Repeat Instance")
STRUCTURE = _EVENT + _FORM + _INSTANCE
COMPLETE = "Complete?"  # An export with labels has one such column for each form.


def record_column(columns: list[str]) -> str | None:
    """The column of records, if these are an export's. It comes first, under any name, and REDCap's own come next."""
    names = [name for name in columns[:3] if not name.startswith("Unnamed: ")]
    if len(names) < 2 or names[0] in STRUCTURE:
        return None
    if names[1] == _EVENT[1]:  # Other sheets have events too.
        return names[0] if names[0] == "Record ID" or names[-1] in _FORM else None
    return names[0] if names[1].startswith("redcap_") or names[1] in _FORM else None


def by_visit(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row for each visit, or each instance of a form that repeats in it, with all that is known of it."""
    if (column := record_column(cells.columns.tolist())) is None:
        return cells
    cells = cells.drop(columns=[each for each in cells if each.endswith("_complete")])
    record, event, form, instance = (
        next((as_strings(cells[each]).fillna("") for each in names if each in cells), pd.Series("", cells.index))
        for names in ((column,), _EVENT, _FORM, _INSTANCE)
    )
    if (record == "").any() or cells.groupby([record, event, form, instance]).ngroups < len(cells):
        return cells  # Someone has reshaped it.
    # An instance with no form is one of a repeating event.
    visit = cells.groupby([record, event, instance.where(form == "", "")], sort=False).ngroup()
    repeats = form.groupby([visit, form]).transform("size") > 1
    if (clash := form[repeats].groupby(visit).transform("nunique") > 1).any():
        forms = form[repeats & (visit == visit[clash.idxmax()])].unique()
        raise InputError(
            f'In {name}, the record "{record[clash.idxmax()]}" has several instances of each of the repeating forms '
            f"{listed(forms)}, and nothing says which belong together. Export it with one of those forms."
        )
    once = cells[~repeats].groupby(visit).first().reindex(visit).set_axis(cells.index)
    kept = _marked_or_first(repeats, visit)
    cells = cells.fillna(once)[kept]
    return _across_events(cells, record[kept], event[kept], column)


def _across_events(cells: pd.DataFrame, record: pd.Series, event: pd.Series, column: str) -> pd.DataFrame:
    """The rows, with each field that only one event asks for, such as a diagnosis, copied to the record's others."""
    event = event.str.replace(r"_arm_\d+$| \(Arm \d+:.*\)$", "", regex=True)
    if event.nunique() < 2:
        return cells
    fields = cells.drop(columns=[column, *STRUCTURE, "redcap_data_access_group", "Data Access Group"], errors="ignore")
    at_one_event = fields.notna().groupby(event).any().sum() <= 1
    constant = fields.columns[at_one_event & (fields.groupby(record).nunique().max() <= 1)]
    cells = cells.fillna(fields[constant].groupby(record).transform("first"))
    adds = fields.drop(columns=constant).notna().any(axis="columns")
    return cells[_marked_or_first(adds, record)]


def _marked_or_first(marked: pd.Series, groups: pd.Series) -> pd.Series:
    """True for the marked rows, and for the first row of each group that has none."""
    return marked | ~(groups.duplicated() | groups.isin(groups[marked]))
