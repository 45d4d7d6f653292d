"""The names of a report's figures, and how a report words them."""

from typing import Any, NamedTuple

Row = dict[str, Any]
ACCURACY, AUROC, GAIN = "balanced accuracy", "AUROC", "gain"
ERROR, COVERED, WIDTH = "mean absolute error", "within the 90% interval", "interval width"
DICE, DISTANCE = "Dice", "surface distance"


class Wording(NamedTuple):
    """What a report shows of one type of label.

    Attributes:
        main: The metrics of the first table, starting with the one that gains are measured in.
        by_class: The metrics that are also given for each output.
        output, plural: What an output is called, such as "finding".
        units, meaning: Sentences that explain the figures.
        digits: Their format.
    """

    main: list[str]
    by_class: list[str]
    output: str
    units: str
    meaning: str
    plural: str | None = None
    digits: str = ".1f"
