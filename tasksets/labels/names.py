"""Names as people type them: one spelling for each, and the words that stand for no label."""

import pandas as pd

from tasksets.common.errors import counted, listed
from tasksets.common.text import SPREADSHEET_ERROR, folded, one_spelling

# "None", "normal" and "negative" are not among these: they say that someone looked and found nothing.
_NO_LABEL = r"n[/.]?a|nan|null|<na>|\?+|unknown|missing|pending|unlabell?ed|not[ _](?:available|known|done)"
_DASHES = "[-\u2013\u2014]+"


def in_one_spelling(values: pd.Series, role: str, notes: list[str]) -> pd.Series:
    """Each name in its commonest spelling. The others are added to `notes`."""
    values, merged = one_spelling(values)
    if merged:
        pairs = ", ".join(f'"{old}" as "{new}"' for old, new in list(merged.items())[:5])
        notes.append(f"{counted(len(merged), 'other spelling')} of a {role} merged: {pairs}.")
    return values


def without_placeholders(labels: pd.Series, notes: list[str]) -> pd.Series:
    """The labels, missing where one such as "N/A" says that there is none. Those are added to `notes`."""
    names = pd.Series(labels.dropna().unique(), dtype="str")
    plain = folded(names)
    blank = plain.str.fullmatch(f"(?:{_NO_LABEL}|{SPREADSHEET_ERROR})") | (plain == "")
    if not plain.str.fullmatch(r"\++").any():  # Beside "+", a dash is a result.
        blank |= plain.str.fullmatch(_DASHES)
    if not blank.any():
        return labels
    notes.append(f"Taken for no label: {listed(names[blank])}. If one is a class, give it another name.")
    return labels.mask(labels.isin(names[blank]))
