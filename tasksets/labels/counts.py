"""Tables of counts, as lines of text."""

import pandas as pd

_MOST_LINES = 40


def counts_by(table: pd.DataFrame, by: str, patients_known: bool) -> pd.DataFrame:
    """The samples, patients and groups for each value of a column, the commonest first."""
    rows = table.groupby(by)
    counts = pd.DataFrame({"samples": rows.size()})
    if patients_known:
        counts["patients"] = rows["patient"].nunique()
    if not table["group"].equals(table["patient"]):
        counts["groups"] = rows["group"].nunique()
    return counts.sort_values("samples", ascending=False, kind="stable")


def grid(counts: pd.DataFrame) -> list[str]:
    """The largest and the smallest rows, where there are too many for all."""
    half, hidden = _MOST_LINES // 2, len(counts) - _MOST_LINES
    shown = pd.concat([counts.head(half), counts.tail(half)]) if hidden > 0 else counts
    shown = shown.rename(index=lambda name: name if len(name) <= 60 else name[:57] + "...")
    lines = shown.rename_axis(index=None, columns=None).to_string().splitlines() if len(shown) else []
    return [*lines[: half + 1], f"... {hidden:,} more ...", *lines[half + 1 :]] if hidden > 0 else lines
