"""HPO's disease annotations, `phenotype.hpoa`, as a profile for each disease."""

import csv
import gzip
import io
import re
import zlib
from pathlib import Path

import numpy as np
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
    terms, values = shares.index.get_level_values("hpo_id").to_numpy(object), shares.to_numpy()
    profiles = {}
    for disease, places in shares.groupby("database_id").indices.items():
        if len(seen := places[values[places] > 0]):
            absent = places[values[places] == 0]
            profiles[disease] = Signs(tuple(terms[seen]), tuple(terms[absent]), tuple(values[seen].tolist()))
    if not profiles:
        raise InputError(f"{name} annotates no disease with a sign. {_AGAIN}")
    bare, titles = titles.index.difference(list(profiles)), titles[list(profiles)]
    ids = titles.index.to_series()
    cells = pd.DataFrame({"label": titles + " (" + ids + ")", "disease_id": ids, "database": ids.str.split(":").str[0]})
    sheet = Sheet(cells.astype("str").set_axis(range(1, len(cells) + 1)), name, path.absolute().parent)
    sheet.notes.append(f"{counted(len(cells), 'disease')} of the Human Phenotype Ontology's annotations, {release}.")
    if len(bare):
        sheet.notes.append(f"{counted(len(bare), 'disease')} with no sign, left out: {listed(bare, 3)}.")
    return sheet, list(profiles.values()), release


def _rows(path: Path, name: str) -> tuple[pd.DataFrame, str]:
    """Indexed by their line in the file."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            if len(content := stream.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise InputError(f"{name} has over {MOST_BYTES:,} bytes. {_AGAIN}")
        text = content.decode("utf-8-sig")
        preamble = re.findall(r"\A(?:#[^\t\n]*\n)*", text)[0]
        rows = pd.read_csv(
            io.StringIO(text[len(preamble) :]),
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
    codes, spellings = pd.factorize(rows.frequency.str.strip())
    text = pd.Series(spellings, dtype="str")
    counts = text.str.extract(r"^(\d+) */ *(\d+)$").astype(float)
    stated = text.map(_SHARES).fillna(text.str.extract(r"^(\d+(?:\.\d+)?) *%$")[0].astype(float) / 100)
    valid = (text == "") | stated.le(1) | (counts[0].le(counts[1]) & counts[1].gt(0))
    if (wrong := ~valid.to_numpy()[codes]).any():
        line = rows.index[wrong][0]
        raise InputError(
            f'Line {line} of {name} has the frequency "{rows.frequency[line]}". Write it as 7/13, 17% or HP:0040282.'
        )
    negated = (rows.qualifier.str.strip().str.upper() == "NOT").to_numpy()
    lines = rows[["database_id", "hpo_id"]].assign(
        have=np.where(negated, np.nan, counts[0].to_numpy()[codes]),
        of=np.where(negated, np.nan, counts[1].to_numpy()[codes]),
        stated=np.where(negated, 0, stated.to_numpy()[codes]),
        unstated=(text == "").to_numpy()[codes] & ~negated,
    )
    each = lines.groupby(["database_id", "hpo_id"]).agg(
        {"have": "sum", "of": "sum", "stated": "mean", "unstated": "any"}
    )
    pooled = ((each.have + 0.5) / (each.of + 1)).where(each.have > 0)
    # One source that reports a sign outweighs another that did not find it.
    return pooled.fillna(each.stated.where(each.stated > 0)).fillna(each.unstated * _UNSTATED)
