"""A table as LaTeX that needs no package."""

import re
from collections.abc import Sequence

MARK = "% Made by metamed."
_COMMANDS = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde", "<": "less", ">": "greater", "|": "bar"}
_ESCAPES = str.maketrans(
    {letter: rf"\text{name}{{}}" for letter, name in _COMMANDS.items()}
    | {letter: "\\" + letter for letter in "#$%&_{}"}
)


def escaped(text: str) -> str:
    r"""Text that LaTeX prints as it is, on one line.

    >>> print(escaped(r"50% of \input{x}"))
    50\% of \textbackslash{}input\{x\}
    """
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text).translate(_ESCAPES)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str, names: int = 1) -> str:
    """The first `names` columns are text, and the others figures."""

    def line(cells: Sequence[str]) -> str:
        texts = [escaped(cell) for cell in cells]
        texts[names:] = [re.sub(r"(?<![\w.])-(?=\d)", "$-$", text) for text in texts[names:]]
        # Without the braces, a "[" or "*" that starts a line would belong to the line break before it.
        return "{}" * texts[0].startswith(("[", "*")) + " & ".join(texts) + r" \\"

    columns = "l" * names + "r" * (len(header) - names)
    body = [r"\hline", line(header), r"\hline", *map(line, rows), r"\hline"]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"]
    return "\n".join(
        [MARK, r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption)}}}", *tabular, r"\end{table}", ""]
    )
