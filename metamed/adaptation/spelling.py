"""One rule for the spelling of labels, in every verb."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from metamed.scorers.options import AdaptOptions, Naming
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.labels.names import SHORT_FORMS

_WITH_ID = re.compile(r"(.+) \(([A-Za-z]+:\w+)\)")


def spelled_as(labels: Iterable[str], known: Sequence[str], rename: Naming) -> list[str]:
    """The labels renamed, and in a known class's spelling where they differ from it only in case or spaces.

    A class such as "Marfan syndrome (OMIM:154700)" is also known by its name alone, and by its id alone.
    """
    renamed = [rename.get(label, label) for label in labels]
    exact = set(known)
    if exact.issuperset(renamed):
        return renamed
    meanings = _by_name_or_id(known) | {_key(name): [name] for name in known}

    def spelled(label: str) -> str:
        names = meanings.get(_key(label), [label])
        if len(names) > 1:
            raise InputError(
                f'The label "{label}" may be {listed(names)}. Write its id instead, or add a column "disease_id".'
            )
        return names[0]

    return [label if label in exact else spelled(label) for label in renamed]


def respelled(cohort: Cohort, known: Sequence[str], rename: Naming) -> list[str]:
    """A labelled cohort's labels, with each class or finding in them `spelled_as` the known ones.

    Where a label has one `disease_id`, and a known class has that too, their names need not agree.
    """
    if known and cohort.has_column("disease_id"):
        meanings = _by_name_or_id(known)
        pairs = cohort.table[["label", "disease_id"]].dropna().drop_duplicates()
        ids = ((label, _plain(str(own))) for label, own in pairs.drop_duplicates("label", keep=False).to_numpy())
        rename = {label: meanings[own][0] for label, own in ids if len(meanings.get(own, ())) == 1} | dict(rename)
    spelling = dict(zip(cohort.classes, spelled_as(cohort.classes, known, rename), strict=True))
    return cohort.labelling.renamed(cohort.column("label").tolist(), spelling)


def id_of(name: str) -> str:
    """The id in a name such as "Marfan syndrome (OMIM:154700)", or else the whole name."""
    return match[2] if (match := _WITH_ID.fullmatch(name)) else name


def with_disease_ids(options: AdaptOptions, cohort: Cohort, known: Sequence[str]) -> AdaptOptions:
    """The options with the id that a cohort's column `disease_id` gives each class. Earlier ids are kept."""
    if not cohort.has_column("disease_id"):
        return options
    rows = cohort.labelled()
    rows = rows.take(rows.column("disease_id").notna())
    ids = dict(zip(respelled(rows, known, options.rename), rows.column("disease_id"), strict=True))
    return replace(options, disease_ids={**ids, **options.disease_ids})


def refuse_misspellings(doubtful: Collection[str], established: Collection[str]) -> None:
    """Refuse a `doubtful` label that is one slip of the keyboard from an `established` one."""
    near = defaultdict(list)
    for name in established if doubtful else ():
        for variant in _shortened(name):
            near[variant].append(name)
    for label in sorted(doubtful):
        for name in (name for variant in _shortened(label) for name in near[variant]):
            if _is_slip(label, name):
                raise InputError(
                    f'The label "{label}" looks like a misspelling of "{name}". Mend it, or use '
                    f'rename={{"{label}": "{name}"}}. If it is another class, use new_classes=["{label}"].'
                )


def _by_name_or_id(known: Sequence[str]) -> dict[str, list[str]]:
    meanings = defaultdict(list)
    for match in filter(None, map(_WITH_ID.fullmatch, dict.fromkeys(known))):
        for part in match.groups():
            meanings[_plain(part)].append(match[0])
    return meanings


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _key(name: str) -> str:
    """What all spellings of a class share, such as "Y" and "Yes"."""
    return SHORT_FORMS.get(_plain(name), _plain(name))


def _shortened(name: str) -> list[str]:
    """Two names that are one edit or one swap apart have one of these in common."""
    text = _plain(name)
    return [text, *(text[:index] + text[index + 1 :] for index in range(len(text)))]


def _is_slip(label: str, name: str) -> bool:
    """Numbers, signs, Roman numerals and short codes, as in "type II", "ER+", "AML" and "cblD", tell classes apart."""
    words = [re.findall(r"[^\W\d_]+|\d+|[+<>]|-(?!\w)", each) for each in (label, name)]
    if len({"".join(each).casefold() for each in words}) == 1:
        return re.findall(r"\d+", label) == re.findall(r"\d+", name)
    differing = [pair for pair in zip(*words, strict=False) if pair[0].casefold() != pair[1].casefold()]
    if len(words[0]) != len(words[1]) or len(differing) != 1:
        return False
    short, long = sorted((word.casefold() for word in differing[0]), key=len)
    is_negation = long == f"a{short}"  # As in "atypical" and "afebrile".
    if not (short + long).isalpha() or re.fullmatch("[ivx]+[a-z]?", long) or len(long) < 3 or is_negation:
        return False
    changed = sum(a != b for a, b in zip(short, long, strict=False))
    if len(short) == len(long) and changed > 1:
        return changed == 2 and sorted(short) == sorted(long)
    has_capitals = any(word.isupper() or word[1:] != word[1:].lower() for word in differing[0])
    is_code = has_capitals or short[0] != long[0] or len(short) == len(long) == 3
    return len(long) > 5 or not is_code
