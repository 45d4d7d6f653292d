"""Which column is which, by the usual spellings of their names."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from tasksets.common.errors import InputError, listed, unknown
from tasksets.common.options import Options


def _with(stems: str, endings: str) -> set[str]:
    return {stem + ending for stem in stems.split() for ending in ["", *endings.split()]}


# These name the label only where no column is called "label".
_LESSER_LABELS = _with("outcome category finding condition pathology answer", "s")
SPELLINGS = {
    "label": _with("label class diagnosis dx disease target groundtruth", "s name label")
    | {"diagnoses", "classes", "findinglabels", "finaldiagnosis", *_LESSER_LABELS},
    "patient": _with("patient subject participant", "id no nr number code")
    | {"pid", "patid", "ptid", "subjid", "usubjid", "personid", "mrn", "medicalrecordnumber", "hospitalnumber"},
    "site": _with("site hospital center centre clinic institution", "id name code"),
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
_KNOWN = set().union(*SPELLINGS.values())


def loose(name: str) -> str:
    """A column's name without case, spaces or punctuation. Signs stay: CD4+ is not CD4-."""
    return re.sub(r"[\s_.:#\"]+|-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


def known_names(expected: Iterable[object]) -> set[str]:
    """The `loose` names that mark a row as the header."""
    return _KNOWN | {loose(name) for name in expected if isinstance(name, str)}


def matching(name: str, columns: Iterable[str]) -> str | None:
    """The column of that name, or the only one that differs from it in case and spacing alone."""
    if name in columns:
        return name
    alike = [column for column in columns if loose(column) == loose(name)]
    return alike[0] if len(alike) == 1 else None


def named(name: str, columns: Iterable[str]) -> str:
    if (column := matching(name, columns)) is None:
        raise unknown("column", name, columns)
    return column


class Roles:
    """Gives each column of a sheet at most one role by its spelling. What the user named comes first."""

    def __init__(self, cells: pd.DataFrame, sheet_name: str, options: Options) -> None:
        self.cells, self.sheet_name = cells, sheet_name
        self.ignored = [named(name, cells.columns) for name in options.ignore]
        self.raters = [named(name, cells.columns) for name in options.raters]
        self.ignored += self.raters
        self.features = list(dict.fromkeys(named(name, cells.columns) for name in options.features))
        self.taken: dict[str, str] = {}
        for role in ("label", "path", "mask", "terms", "question"):
            if (name := getattr(options, role)) is not None:
                self.taken[role] = named(str(name), cells.columns)
        for role in ("patient", "site", "group", "bag"):
            if isinstance(name := getattr(options, role), str) and (column := matching(name, cells.columns)):
                self.taken[role] = column

    @property
    def free(self) -> list[str]:
        used = {*self.taken.values(), *self.ignored, *self.features}
        return [column for column in self.cells if column not in used]

    def spelled(self, role: str) -> list[str]:
        columns = self.free
        if role in ("patient", "site"):  # Either is still that when it has a second use.
            shared = (*map(self.taken.get, ("group", "path", "bag")), *self.features)
            columns += [column for column in self.cells if column in shared]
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
        if role in ("patient", "site", "group"):
            found = [column for column in found if self.cells[column].notna().any()]
        if not all(self._agree(role, found[0], other) for other in found[1:]):
            raise InputError(
                f"{self.sheet_name} is ambiguous: the columns {listed(found)} could each be the {role}. "
                f'Choose one, as in {role}="{found[0]}".'
            )
        if found:
            self.taken[role] = found[0]
            self.ignored += found[1:]
        return self.taken.get(role)

    def _agree(self, role: str, first: str, second: str) -> bool:
        one, other = self.cells[first], self.cells[second]
        if role in ("patient", "site", "group"):
            return bool((pd.factorize(one)[0] == pd.factorize(other)[0]).all())
        return one.equals(other)
