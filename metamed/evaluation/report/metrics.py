"""The names of a report's figures, and what each type of label shows of them."""

from typing import Any, NamedTuple

Row = dict[str, Any]
ACCURACY, AUROC, GAIN = "balanced accuracy", "AUROC", "gain"
ERROR, COVERED, WIDTH = "mean absolute error", "within the 90% interval", "interval width"
DICE, DISTANCE = "Dice", "surface distance"


class Wording(NamedTuple):
    """`main` starts with the metric that gains are measured in."""

    main: list[str]
    by_class: list[str]
    output: str
    units: str
    meaning: str


WORDING = {
    "class": Wording(
        [ACCURACY, AUROC, "known classes", "new classes", "harmonic mean"],
        ["sensitivity", "specificity", "positive predictive value", "negative predictive value"],
        "class",
        "Percent",
        "Shots are the labelled examples of each class. No patient was both an example and a test case. Balanced "
        "accuracy is the share of right answers, with every class counting equally. AUROC is how often a case of a "
        "class scores higher for it than another case does; 50 is chance.",
    ),
    "multilabel": Wording(
        [AUROC, ACCURACY],
        [AUROC, "sensitivity", "specificity"],
        "finding",
        "Percent",
        "Shots are the labelled examples in all. No patient was both an example and a test case. AUROC is how often a "
        "case of a finding scores higher for it than another case does; 50 is chance. Balanced accuracy is the mean of "
        "sensitivity and specificity. Findings count equally.",
    ),
    "number": Wording(
        [ERROR, COVERED, WIDTH],
        [],
        "",
        "Errors and widths in the label's units, shares in percent",
        "Shots are the labelled examples. No patient of the test was in training. The 90% interval is the range that "
        "the predictor gave for each number; it has no width where too little was known to bound it.",
    ),
    "mask": Wording(
        [DICE, DISTANCE],
        [DICE, DISTANCE],
        "organ",
        "Dice in percent, distances in millimetres for volumes and in pixels for pictures",
        "Shots are the outlined examples. No patient was both an example and a test case. Dice is the overlap of the "
        "predicted and the true organ. Surface distance is the mean distance between their borders; an organ that one "
        "of them lacks counts as the picture's diagonal. Organs count equally.",
    ),
}
