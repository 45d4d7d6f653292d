"""Text as people type it: decoding it, and telling when two spellings are one name."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from tasksets.common.errors import InputError
from tasksets.common.limits import check_file_size

MISSING_CODE = r"\.[a-z_]?"  # As Stata and SAS write one.
SPREADSHEET_ERROR = r"#(?:n/a|div/0!|value!|ref!|name\?|num!|null!)"


def read_text(path: Path, most_bytes: int, encoding: str | None = None) -> str:
    """The file's text, with every kind of line end as a line feed."""
    check_file_size(path, most_bytes)
    try:
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(
            f'"{path}" is not {encoding or "UTF-8"} text. Save it as UTF-8, or give its encoding, '
            'such as encoding="cp1252" or encoding="utf-16".'
        ) from error
    except LookupError as error:
        raise InputError(f'There is no encoding="{encoding}". Give one such as "cp1252" or "utf-16".') from error
    except OSError as error:
        raise InputError(f'"{path}" cannot be opened: {error.strerror}.') from error


def as_strings(column: pd.Series) -> pd.Series:
    """Any column as text, missing where blank. Whole numbers lose the ".0" that a gap in their column gave them."""
    if column.dtype == "str":
        return column
    text = column.astype("str").str.strip()
    if column.dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return text.where(text != "")


def in_one_piece(text: pd.Series) -> pd.Series:
    """The column as one Arrow array. Taking rows from one of many chunks would join them anew each time."""
    array = pyarrow.array(text)
    if isinstance(array, pyarrow.ChunkedArray):
        return pd.Series(pd.array(array.combine_chunks(), dtype="str"), index=text.index)
    return text


def stacked(frame: pd.DataFrame) -> pd.Series:
    """All columns of text as one, end to end. One call on that is far quicker than a call for each short column."""
    chunks = [chunk for _, column in frame.items() for chunk in column.array.__arrow_array__().chunks]
    return pd.Series(pd.array(pyarrow.chunked_array(chunks, pyarrow.large_string()).combine_chunks(), dtype="str"))


def unstacked(text: pd.Series, index: pd.Index, columns: Iterable[Any]) -> pd.DataFrame:
    """The DataFrame with these rows and columns whose cells `stacked` gave."""
    array, rows = text.array, len(index)
    parts = {name: array[number * rows : (number + 1) * rows] for number, name in enumerate(columns)}
    return pd.DataFrame(parts, index=index, copy=False)


def expanded(values: pd.Series, codes: np.ndarray, like: pd.Series) -> pd.Series:
    """The whole column, from its distinct values and their `pd.factorize` codes."""
    return pd.Series(values.array.take(codes, allow_fill=True), index=like.index, name=like.name)


def tidy(text: pd.Series) -> pd.Series:
    """The text with composed accents and single spaces."""
    if not text.str.isascii().all():
        text = text.str.normalize("NFC").str.replace("[\u200b\ufeff]", "", regex=True)
    return text.str.replace("[\\s\u00a0\u202f\u3000]+", " ", regex=True).str.strip()


def lowered(text: pd.Series) -> pd.Series:
    """The text made tidy, in lower case, and with no full stop after a last word."""
    text = tidy(text)
    text = text.str.lower() if text.str.isascii().all() else text.str.normalize("NFKC").str.casefold()
    return text.str.replace(r"([a-z])\.$", r"\1", regex=True)


def folded(text: pd.Series) -> pd.Series:
    """What all spellings of a name share: "Flu " and "flu.", or "12" and "12.0", but not "012"."""
    return lowered(text).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def one_spelling(column: pd.Series, key: Callable[[pd.Series], pd.Series] = folded) -> tuple[pd.Series, dict[str, str]]:
    """The column with each name in its commonest spelling, and the spellings that were replaced.

    Spellings are of one name if they have the same `key`.
    """
    codes, found = pd.factorize(as_strings(column))
    spellings = tidy(pd.Series(found, dtype="str"))
    if spellings.str.fullmatch(r"-?\d+(\.0)?").all():
        spellings = spellings.str.removesuffix(".0")
    name = pd.factorize(key(spellings))[0]
    chosen = spellings
    if name.max(initial=-1) + 1 < len(spellings):
        counts = np.bincount(codes[codes >= 0])
        # Ties go to the plainer spelling, so that the order of the rows does not matter.
        plain = spellings.str.isascii() & ~spellings.str.endswith(".")
        ranked = pd.DataFrame({"name": name, "count": counts, "plain": plain, "text": spellings})
        ranked = ranked.sort_values(["count", "plain", "text"])
        chosen = ranked.groupby("name")["text"].transform("last").sort_index()
    changed = chosen != spellings
    replaced = dict(zip(spellings[changed], chosen[changed], strict=True))
    return expanded(chosen.where(chosen != ""), codes, column), replaced
