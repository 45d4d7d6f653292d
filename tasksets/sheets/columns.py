"""Which column is which, by the usual spellings of their names."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import pandas as pd

from tasksets.common.errors import InputError, listed, unknown
from tasksets.common.options import Options
from tasksets.common.text import as_strings
from tasksets.sheets.redcap import record_column


def _with(stems: str, endings: str) -> set[str]:
    return {stem + ending for stem in stems.split() for ending in ["", *endings.split()]}


# These name the label only where no column is called "label".
_LESSER_LABELS = _with("outcome category finding condition pathology answer", "s")
SPELLINGS = {
    "label": _with("label class diagnosis dx disease target groundtruth", "s name label")
    | {"diagnoses", "classes", "findinglabels", "finaldiagnosis", *_LESSER_LABELS},
    "patient": _with("patient subject participant", "id no nr number code")
    | {"pid", "patid", "ptid", "subjid", "usubjid", "personid", "mrn", "medicalrecordnumber", "hospitalnumber"},
    "site": _with("site hospital center centre clinic institution", "id name code")
    | {"dataaccessgroup", "redcapdataaccessgroup"},
    "group": _with("group family", "id") | {"pmid", "slideid", "bag", "bagid"},
    "path": _with("file image img picture photo dicom volume", "s id name path file filename filepath index")
    | {"path", "paths", "relativepath", "scanpath", "scanfile", "seriespath"},
    "mask": _with("mask segmentation", "path file filename") | {"seg", "labelmap"},
    "question": {"question"},
    "terms": _with("hpo hpoterm hpoid term phenotype observedterm phenotypicfeature", "s"),
    "series_uid": {"seriesuid", "seriesinstanceuid"},
    "study_uid": {"studyuid", "studyinstanceuid"},
    "accession": _with("accession", "id no nr num number") | {"accno"},
}
KNOWN_NAMES = set().union(*SPELLINGS.values())
# These may number patients, or else their examinations or whole trials. Rows that share one belong together either way.
PERSON_IDS = _with("study case record person pt pat chart nhs hospital hosp unit client donor", "id no nr num number")
PERSON_IDS -= {"study", "case", "record", "chart", "hospital", "hosp", "unit", "pt", "pat", "donor", "unitid"}
PERSON_IDS |= {"patientname", "ptname", "fullname", "subjectname", "ssn"}
_VAGUE_IDS = {"id", "name", "record"}
_ID_ROLES = ("patient", "group", "bag", "accession")


@lru_cache(2**16)
def loose(name: str) -> str:
    """A column's name without case, spaces or punctuation. Signs stay: CD4+ is not CD4-."""
    return re.sub(r"[\s_.:#\"]+|-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


def count_known(row: Iterable[str], known: set[str]) -> int:
    """How many of a row's cells are among the `known` names, which are `loose`."""
    return len(known.intersection(loose(cell) for cell in row if cell in known or cell.strip("+-.,0123456789e")))


def matching_all(names: Iterable[str], columns: Iterable[str]) -> dict[str, str | None]:
    """For each name its column, or the only one that differs from it in case and spacing alone."""
    exact, alike = set(columns), dict[str, str | None]()
    for column in exact:
        alike[loose(column)] = None if loose(column) in alike else column
    return {name: name if name in exact else alike.get(loose(name)) for name in names}


def matching(name: str, columns: Iterable[str]) -> str | None:
    return name if name in columns else matching_all([name], columns)[name]


def named(name: str, columns: Iterable[str]) -> str:
    if (column := matching(name, columns)) is None:
        raise unknown("column", name, columns)
    return column


def repeats(column: pd.Series) -> bool:
    return column.nunique() < column.count()


class Roles:
    """Gives each column of a sheet at most one role by its spelling. What the user named comes first."""

    def __init__(self, cells: pd.DataFrame, sheet_name: str, options: Options) -> None:
        self.cells, self.sheet_name, self._names = cells, sheet_name, cells.columns.tolist()
        self._patients_given = options.patient or options.bag
        self.ignored, self.raters, self.features = (
            list(dict.fromkeys(named(name, cells) for name in names))
            for names in (options.ignore + options.raters, options.raters, options.features)
        )
        self.taken = {
            role: named(str(options[role]), cells)
            for role in ("label", "path", "mask", "terms", "question")
            if options[role] is not None
        }
        for role in ("patient", "site", "group", "bag"):
            if isinstance(name := options[role], str) and (column := matching(name, cells)):
                self._take(role, column)

    @property
    def free(self) -> list[str]:
        used = {*self.taken.values(), *self.ignored, *self.features}
        return [column for column in self._names if column not in used]

    def spelled(self, role: str) -> list[str]:
        columns = self.free
        if role in ("patient", "site"):  # Either is still that when it has a second use.
            shared = {*map(self.taken.get, ("group", "path", "bag")), *self.features}
            columns += [column for column in self._names if column in shared]
        if role == "label":
            columns += [column for column in self.features if loose(column) == "label"]
        return [column for column in columns if loose(column) in SPELLINGS[role]]

    def settle(self, role: str, candidates: list[str] | None = None) -> str | None:
        """The column for `role`, if there is one. Two that disagree are refused."""
        if role in self.taken:
            return self.taken[role]
        found = self.spelled(role) if candidates is None else candidates
        if role == "label" and "label" in map(loose, found):
            found = [column for column in found if loose(column) not in _LESSER_LABELS]
        if role == "patient" and not found and (record := record_column(self._names)) in self.free:
            found = [record]
        meanings = [self.cells[column] for column in found]
        if role in ("patient", "site", "group"):  # Two such columns agree if they divide the rows alike.
            found = [column for column in found if self.cells[column].count()]
            meanings = [pd.Series(self.cells[column].factorize()[0]) for column in found]
        if not all(meanings[0].equals(other) for other in meanings):
            raise InputError(
                f"{self.sheet_name} is ambiguous: the columns {listed(found)} could each be the {role}. "
                f'Choose one, as in {role}="{found[0]}".'
            )
        if found:
            self._take(role, found[0])
            self.ignored += found[1:]
        elif role == "group":
            vague = [name for name in self.free if loose(name) in _VAGUE_IDS and repeats(self.cells[name])]
            self.group_by([name for name in self.free if loose(name) in PERSON_IDS] + vague)
        return self.taken.get(role)

    def group_by(self, identifiers: list[str]) -> None:
        """Take the coarsest of these columns for the group, unless patients or groups are known."""
        counts = self.cells[identifiers].nunique()
        if (counts > 1).any() and not (self._patients_given or {"patient", "group"} & self.taken.keys()):
            self._take("group", counts[counts > 1].idxmin())

    def _take(self, role: str, column: str) -> None:
        if role in _ID_ROLES:
            ids = as_strings(self.cells[column])
            if (rounded := ids.str.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+")).any():
                raise InputError(
                    f'Row {rounded.idxmax()} of {self.sheet_name} has "{ids[rounded.idxmax()]}" in "{column}": an id '
                    "that was rounded to scientific notation, so that different ones look alike. Export the ids again, "
                    "and keep them as text in Excel."
                )
        self.taken[role] = column
