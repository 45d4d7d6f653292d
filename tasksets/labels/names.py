"""Names as people type them: one spelling for each, and the words that stand for no label."""

import pandas as pd

from tasksets.common.errors import counted, listed
from tasksets.common.text import MISSING_CODE, SPREADSHEET_ERROR, as_strings, folded, one_spelling

# "None", "normal" and "negative" are not among these: they say that someone looked and found nothing.
_NO_LABEL = (
    rf"n[/.]?a|nan|null|<na>|\?+|{MISSING_CODE}|unknown|missing|pending|unlabell?ed|not[ _](?:available|known|done)"
    f"|{SPREADSHEET_ERROR}"
)
_DASHES = "[-\u2013\u2014]+"
SHORT_FORMS = {"y": "yes", "true": "yes", "n": "no", "false": "no"}
SHORT_FORMS |= {"pos": "positive", "+ve": "positive", "neg": "negative", "-ve": "negative"}


def class_key(names: pd.Series) -> pd.Series:
    """What all spellings of a class share, such as "Y" and "Yes". 1 and 0 join them where all are yes or no."""
    keys = folded(names).replace(SHORT_FORMS)
    answers = keys.replace({"1": "yes", "0": "no"})
    return answers if answers.str.fullmatch(f"yes|no|{_NO_LABEL}|{_DASHES}").all() else keys


def in_one_spelling(values: pd.Series, role: str, notes: list[str]) -> pd.Series:
    """The values with each name in its commonest spelling. The other spellings are added to `notes`."""
    values, merged = one_spelling(values, class_key if role == "label" else folded)
    if merged:
        pairs = ", ".join(f'"{old}" as "{new}"' for old, new in list(merged.items())[:5])
        notes.append(f"{counted(len(merged), 'other spelling')} of a {role} merged: {pairs}.")
    return values


def without_placeholders(labels: pd.Series, notes: list[str]) -> pd.Series:
    """The labels, missing where one such as "N/A" says that there is none. Those are added to `notes`."""
    names = as_strings(labels).dropna().drop_duplicates()
    plain = folded(names)
    dashes = "" if plain.str.fullmatch(r"\++").any() else _DASHES  # Beside "+", a dash is a result.
    if len(blank := names[plain.str.fullmatch(f"({_NO_LABEL}|{dashes})?")]):
        notes.append(f"Taken for no label: {listed(blank)}. If one is a class, give it another name.")
    return labels.mask(labels.isin(blank))
