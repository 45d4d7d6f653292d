"""Lists of ontology terms, as people write them in a cell."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.sheets.columns import Roles, loose
from tasksets.sheets.ontology import Ontology
from tasksets.sheets.sheet import Sheet

_ID = re.compile(r"\b([A-Za-z]{2,})[:_] ?([A-Z]?\d+)\b")
_PLAIN = re.compile(r"[A-Z]+:\d+(\|[A-Z]+:\d+)*")
_EXCLUDED = re.compile(r"[!-]|no|not|excluded|absent|negative")
_NOT = re.compile(r"^(not |! ?)", re.IGNORECASE)
_DOUBT = re.compile(r"\b(no|not|non|excluded|absent|negative|without|denies|denied|ruled out)\b|^[!-]|\?")
# In "excluded: A, B" and "NOT A, B", B may be either.
_OPEN_ENDED = re.compile(
    r"\b(?:excluded|absent|negative|not?)(?: *: *\w+[:_]\d+[^|;,\n]*[|;,\n]| +\w+[:_]\d+ *,) *\w+[:_]\d+", re.IGNORECASE
)
_NO_ONTOLOGY = Ontology([], [], [], {})
_MOST_PIECES = 5  # That commas cut a name into.
_NOTHING = {"na", "n/a", "nan", "none", "null", "-", "[]"}
_EXCLUDED_COLUMN = re.compile(
    r"(excluded|negated|absent|not)(hpo)?(terms?|ids?|phenotypes?|phenotypicfeatures?)?|(hpo|terms?)(excluded|negated)"
)


class Signs(NamedTuple):
    """What is known of one patient or disease, as ids.

    Attributes:
        excluded: Terms that were looked for and are absent.
        frequencies: For a disease's profile, the share of its patients who have each observed term.
        disputed: The observed terms that were also given as excluded.
    """

    observed: tuple[str, ...]
    excluded: tuple[str, ...] = ()
    frequencies: tuple[float, ...] | None = None
    disputed: tuple[str, ...] = ()

    @classmethod
    def of(cls, observed: Iterable[str], excluded: Iterable[str] = ()) -> "Signs":
        """The signs without repeats. One that is given as both counts as observed, since a sign may come and go."""
        present, absent = dict.fromkeys(observed), dict.fromkeys(excluded)
        disputed = tuple(term for term in absent if term in present)
        return cls(tuple(present), tuple(term for term in absent if term not in present), disputed=disputed)

    @property
    def written(self) -> list[str]:
        """Each term as a cell has it."""
        return [*self.observed, *(f"NOT {term}" for term in self.excluded)]


def terms_column(sheet: Sheet, roles: Roles, options: Options) -> str | None:
    """The column that the user named, or one that is called like a column of terms and holds some."""
    if roles.features and "terms" not in roles.taken:
        return None
    pattern = _ID.pattern if options.ontology else r"(?i)\bHP[:_] ?\d{7}"
    found = [column for column in roles.spelled("terms") if sheet.text(column).str.count(pattern).any()]
    if not options.ontology:
        return roles.settle("terms", found)
    # With an ontology, a column may hold names alone.
    if (column := roles.settle("terms", found or None)) is None:
        raise InputError(f"Name the column of terms in {sheet.name} with terms=. It has {listed(sheet.cells)}.")
    return column


def sheet_signs(sheet: Sheet, cells: pd.Series, options: Options, ontology: Ontology | None) -> list[Signs]:
    """The terms in `cells`, which are a column of the sheet, and those in its columns such as "excluded_terms"."""
    signs, known = parse_terms(cells.fillna("").items(), sheet.name, ontology), ontology or _NO_ONTOLOGY
    for column in sheet.cells.columns.drop(cells.name):
        if _EXCLUDED_COLUMN.fullmatch(name := loose(column)) and name not in map(loose, options.ignore):
            absent = sheet.text(column).fillna("")
            if name.endswith(("ed", "absent", "not")):  # It may just as well say who left the study.
                absent = absent.map(lambda cell: cell if _holds_a_term(cell, known) else "")
            signs = [
                Signs.of(own.observed, own.disputed + own.excluded + more.observed + more.excluded)
                for own, more in zip(signs, parse_terms(absent.items(), sheet.name, known), strict=True)
            ]
    return signs


def _holds_a_term(cell: str, ontology: Ontology) -> bool:
    return bool(_ID.search(cell)) or any(_words(part) in ontology.id_by_name for part in _parts(cell, ontology))


def parse_terms(cells: Iterable[tuple[object, str]], name: str, ontology: Ontology | None) -> list[Signs]:
    """The ids in each cell, which comes after its row's number. With an ontology, a name may stand for its id."""
    found = []
    for row, cell in cells:
        try:
            found.append(
                Signs.of(cell.split("|")) if _PLAIN.fullmatch(cell) else _parse(cell, ontology or _NO_ONTOLOGY)
            )
        except InputError as error:
            raise InputError(f"Row {row} of {name} has {error}") from None
    return found


def _parse(cell: str, ontology: Ontology) -> Signs:
    if doubtful := _OPEN_ENDED.search(cell):
        raise _open_ended(doubtful[0])
    present, excluded, by_name = [], [], ontology.id_by_name
    for part in _parts(cell, ontology):
        ids = [f"{prefix.upper()}:{number}" for prefix, number in _ID.findall(part)]
        words, name = _words(part), " ".join(part.split()).casefold()
        if term := by_name.get(name) or (not ids and by_name.get(words)):
            present.append(term)
        elif ids and _EXCLUDED.fullmatch(words.strip(", ")):
            excluded += ids
        elif ids:
            _check_label(part, ids, ontology)
            present += ids
        elif (negated := _NOT.sub("", name)) in by_name:
            excluded.append(by_name[negated])
        elif words and name not in _NOTHING:
            near = "; ".join(ontology.nearest(negated))
            hint = near and f"The nearest in the ontology: {near}. "
            remedy = "" if by_name else " Names need ontology=."
            raise InputError(
                f'"{part}" among its terms. {hint}Write each as an id, such as HP:0001250, with | between.{remedy}'
            )
    return Signs.of(present, excluded)


def _check_label(part: str, ids: list[str], ontology: Ontology) -> None:
    """Refuse words beside ids that could negate them, or that name a further term."""
    words, names = _words(part).removeprefix("- "), ontology.name_by_id
    named = ontology.id_by_name.get(re.sub(r"^(and|[&+/]) | (and|[&+/-])$", "", words))
    if (_words(names[named]) if named else words) in (_words(names[term]) for term in ids if term in names):
        return  # "Absent speech" is a finding, and "absent seizures" is not.
    if _DOUBT.search(words):
        raise InputError(
            f'"{part}" among its terms, which may be observed or excluded. '
            f'Write "{ids[0]}" if it was observed, and "NOT {ids[0]}" if it was not.'
        )
    if named:
        raise InputError(f'"{part}" among its terms, whose name is that of {named}. Put | between two terms.')


def _open_ended(text: str) -> InputError:
    return InputError(f'"{text}", whose last term may be observed or excluded. Write "NOT A|NOT B" or "NOT A|B".')


def _words(part: str) -> str:
    """The text without its ids, brackets and quotes, in lower case."""
    return " ".join(re.sub(r"[\[\](){}'\":]", " ", _ID.sub(" ", part)).split()).casefold()


def _parts(cell: str, ontology: Ontology) -> Iterator[str]:
    """The text of each term. A comma divides two terms, unless it is within a name."""
    for run in re.split(r"[|;\n]", cell):
        pieces, after_not = run.split(","), False
        while pieces:
            counts = range(min(len(pieces), _MOST_PIECES), 1, -1)
            count = next((count for count in counts if _is_one_term(pieces[:count], ontology)), 1)
            part, pieces = ",".join(pieces[:count]).strip(), pieces[count:]
            negated = bool(_NOT.match(part))
            if after_not and part and not negated:
                raise _open_ended(run.strip())
            after_not = negated and not part.startswith("!")
            yield part


def _is_one_term(pieces: list[str], ontology: Ontology) -> bool:
    """Whether these pieces, which had commas between them, are one term's name or id, or both."""
    text = ",".join(pieces)
    ids, rest = len(_ID.findall(text)), [_words(piece) for piece in pieces[1:]]
    if ids == 1 and all(map(_EXCLUDED.fullmatch, rest)):  # Such as "HP:0001250, absent".
        return True
    if by_name := ontology.id_by_name:
        return ids < 2 and any(_NOT.sub("", name) in by_name for name in (_words(text), text.strip().casefold()))
    # With no ontology, a name is taken to go on where a piece starts with a small letter.
    return ids == 1 and bool(_words(pieces[0])) and all(piece.strip()[:1].islower() for piece in pieces[1:])
