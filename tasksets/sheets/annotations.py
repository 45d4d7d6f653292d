"""HPO's disease annotations, `phenotype.hpoa`, as a profile for each disease."""

import csv
import gzip
import io
import re
import zlib
from collections import defaultdict
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.terms import Signs

MOST_BYTES = 2**28
_COLUMNS = ["database_id", "disease_name", "qualifier", "hpo_id", "frequency", "aspect"]
# The middle of the range that each term stands for: obligate, very frequent, frequent, occasional, very rare, excluded.
_SHARES = {f"HP:004028{last}": share for last, share in enumerate([1, 0.895, 0.545, 0.17, 0.025, 0])}
_UNSTATED = 0.5
_AGAIN = "Download phenotype.hpoa again from hpo.jax.org."


def is_annotations(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith((".hpoa", ".hpoa.gz"))


def read_annotations(path: Path) -> tuple[Sheet, list[Signs], str]:
    """A row for each disease, its signs, and the release.

    The signs are the annotations of aspect P. Inheritance, onset, history and modifiers are no signs of a patient.
    """
    name = f'"{path}"'
    rows, release = _rows(path, name)
    titles = rows.groupby("database_id", sort=False).disease_name.first()
    shares = _shares(rows[rows.aspect == "P"], name)
    seen: dict[str, dict[str, float]] = defaultdict(dict)
    absent = defaultdict(list)
    for (disease, term), share in shares.items():
        if share:
            seen[disease][term] = share
        else:
            absent[disease].append(term)
    profiles = [Signs(tuple(terms), tuple(absent[each]), tuple(terms.values())) for each, terms in seen.items()]
    if not profiles:
        raise InputError(f"{name} annotates no disease with a sign. {_AGAIN}")
    ids = pd.Series(list(seen), range(1, len(seen) + 1))
    cells = {"label": ids.map(titles) + " (" + ids + ")", "disease_id": ids, "database": ids.str.split(":").str[0]}
    sheet = Sheet(pd.DataFrame(cells, dtype="str"), name, path.parent)
    sheet.notes.append(f"{counted(len(ids), 'disease')} of the Human Phenotype Ontology's annotations, {release}.")
    if len(bare := titles.index.difference(ids)):
        sheet.notes.append(f"{counted(len(bare), 'disease')} with no sign, left out: {listed(bare, 3)}.")
    return sheet, profiles, release


def _rows(path: Path, name: str) -> tuple[pd.DataFrame, str]:
    """Indexed by their line in the file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            if len(content := stream.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise InputError(f"{name} has over {MOST_BYTES:,} bytes. {_AGAIN}")
        text = content.decode("utf-8-sig")
        preamble = re.findall(r"\A(?:#[^\t\n]*\n)*", text)[0]
        rows = pd.read_csv(
            io.StringIO(text.removeprefix(preamble)),
            sep="\t",
            dtype="str",
            usecols=_COLUMNS,
            quoting=csv.QUOTE_NONE,
            keep_default_na=False,
        )
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{name} is damaged, or lacks one of the columns {listed(_COLUMNS)}. {_AGAIN}") from error
    rows.index += preamble.count("\n") + 2
    if (broken := (rows[["database_id", "hpo_id", "aspect"]].fillna("") == "").any(axis=1)).any():
        raise InputError(f"Line {broken.idxmax()} of {name} lacks its disease, term or aspect. {_AGAIN}")
    version = re.search(r"^#(?:version|date): *(\S+)", preamble, re.MULTILINE)
    return rows, version[1] if version else "undated"


def _shares(rows: pd.DataFrame, name: str) -> pd.Series:
    """The share of each disease's patients who have each term.

    Counts from several papers are added up, and go before the mean of the other ways to state a frequency. They get
    half a patient more on either side, since 1/1 does not show that a sign is obligate. A count of 0 stays 0.
    """
    # A sign with the qualifier NOT is one that no patient has.
    written = rows.frequency.str.strip().mask(rows.qualifier.str.strip().str.upper() == "NOT", "0%")
    text = written.drop_duplicates()
    counts = text.str.extract(r"^(?P<have>\d+) */ *(?P<of>\d+)$").astype(float)
    stated = text.map(_SHARES).fillna(text.str.extract(r"^(\d+(?:\.\d+)?) *%$")[0].astype(float) / 100)
    if not (valid := (text == "") | (stated <= 1) | (counts.have / counts.of <= 1)).all():
        line = valid.idxmin()
        raise InputError(
            f'Line {line} of {name} has the frequency "{text[line]}". Write it as 7/13, 17% or HP:0040282.'
        )
    meanings = counts.assign(stated=stated, unstated=text == "").set_axis(text)
    lines = meanings.loc[written].set_axis(rows.index).groupby([rows.database_id, rows.hpo_id])
    each = lines.agg({"have": "sum", "of": "sum", "stated": "mean", "unstated": "any"})
    pooled = ((each.have + 0.5) / (each.of + 1)).where(each.have > 0)
    # One source that reports a sign outweighs another that did not find it.
    return pooled.fillna(each.stated.where(each.stated > 0)).fillna(each.unstated * _UNSTATED)
