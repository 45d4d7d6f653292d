"""A paper's table as LaTeX that needs no package: methods are rows, and sets and shots are columns."""

import re
from collections.abc import Sequence
from html.entities import codepoint2name

import pandas as pd

MARK = "% Made by metamed."
INTERVALS = "Small figures are the 95% interval, over patients and seeds."
_UNTRAINED = (
    r" $^\dagger$Not meta-trained: it was not trained, or validation kept step 0. It has its starting weights, which "
    "are random unless they were pretrained."
)
_TABLE = r"""%% Made by metamed.
\begin{table*}
\centering\footnotesize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.3}
\caption{%(caption)s}
\begin{tabular}{l%(columns)s}
\hline
%(header)s
\hline
%(body)s
\hline
\end{tabular}
\end{table*}
"""
_COMMANDS = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde", "<": "less", ">": "greater", "|": "bar"}
# pdfLaTeX stops at these in text, and names of diseases and settings have them. HTML calls them what LaTeX does.
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥"
_ESCAPES = str.maketrans(
    {letter: rf"\text{name}{{}}" for letter, name in _COMMANDS.items()}
    | {letter: "\\" + letter for letter in "#$%&_{}"}
    | {letter: f"$\\{codepoint2name[ord(letter)]}$" for letter in _SYMBOLS}
)


def escaped(text: str) -> str:
    r"""Text that LaTeX prints as it is, on one line.

    >>> print(escaped(r"50% of \input{x}"))
    50\% of \textbackslash{}input\{x\}
    >>> print(escaped("β ≥ 2"))
    $\beta$ $\ge$ 2
    """
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).translate(_ESCAPES)


def with_intervals(figures: pd.DataFrame, digits: str) -> pd.DataFrame:
    """Rows of a report as cells of a `table`: each value as `text`, and its interval as `error`."""
    errors = [f"$^{{{row.high:{digits}}}}_{{{row.low:{digits}}}}$" for row in figures.itertuples()]
    return figures.assign(text=[format(value, digits) for value in figures.value], error=errors)


def with_best(cells: pd.DataFrame, best: str) -> pd.DataFrame:
    """The cells, with those in bold that show the "max" or "min" of their column."""
    shown = cells.text.astype(float)
    is_best = shown == shown.groupby([cells.heading, cells.column]).transform(best)
    return cells.assign(text=cells.text.mask(is_best, r"\textbf{" + cells.text + "}"))


def table(parts: Sequence[pd.DataFrame], caption: str) -> str:
    """A table of the cells in all these parts.

    A cell has its row's `learner`, the `heading` and the `column` above it, and its `text`. It may have an `error` to
    follow that, and be marked as `untrained`.
    """
    cells = pd.concat(parts, ignore_index=True)
    untrained = cells.untrained.eq(True)
    texts = cells.text.str.replace("^-", "$-$", regex=True) + cells.error.astype("str").fillna("")
    cells["text"] = texts.mask(untrained, texts + r"{}$^\dagger$")
    columns = cells.groupby("heading", sort=False).column.unique()
    grid = cells.set_index(["learner", "heading", "column"]).text.to_dict()
    headings = [rf"\multicolumn{{{len(under)}}}{{c}}{{{escaped(str(each))}}}" for each, under in columns.items()]
    places = list(columns.explode().items())
    header = [["", *headings], ["Method", *(column for _, column in places)]]
    # Without the braces, a "[" or "*" that starts a name would belong to the line break before it.
    body = [["{}" + escaped(name), *(grid.get((name, *at), "") for at in places)] for name in cells.learner.unique()]
    return _TABLE % {
        "caption": re.sub('"(.*?)"', r"``\1''", escaped(caption)) + _UNTRAINED * bool(untrained.any()),
        "columns": "r" * len(places),
        "header": _lines(header),
        "body": _lines(body),
    }


def _lines(rows: list[list[str]]) -> str:
    return "\n".join(" & ".join(cells) + r" \\" for cells in rows)
