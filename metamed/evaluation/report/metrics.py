"""The names of a report's figures, and how a report words them."""

from typing import Any, NamedTuple

Row = dict[str, Any]
ANY_SHOTS = "any"  # The shots of a figure over all the episodes, where their shots vary.
ACCURACY, AUROC, GAIN, AUROC_GAIN = "balanced accuracy", "AUROC", "gain", "gain in AUROC"
SENSITIVITY, SPECIFICITY = "sensitivity", "specificity"
PPV, NPV = "positive predictive value", "negative predictive value"
COUNTS = ["true negatives", "false positives", "false negatives", "true positives"]  # As scikit-learn orders them.
PRECISION, BRIER = "average precision", "Brier score"
CALIBRATION = ["calibration slope", "calibration intercept", "calibration intercept at slope 1"]
COVERAGE = 0.9  # Of the sets and intervals that are measured.
IN_SET, SET_SIZE, FLAGGED = "within the 90% set", "classes a set", "flagged as unusual"
ERROR, COVERED, WIDTH = "mean absolute error", "within the 90% interval", "interval width"
DICE, DISTANCE, HD95, VOLUME_ERROR = "Dice", "surface distance", "HD95", "volume error"
DIGITS = {BRIER: ".3f", SET_SIZE: ".2f"} | dict.fromkeys(CALIBRATION, ".2f")  # Where they are not the wording's.
PROPORTIONS = (ACCURACY, AUROC, SENSITIVITY, SPECIFICITY, COVERED, DICE)  # Means that are given in percent.

ABOUT_GAINS = (
    "How much better the learner is than another method, on the same cases. Where the interval holds 0, these patients "
    "cannot tell the two apart."
)
ABOUT_GROUPS = "Balanced accuracy is over the classes that each group has, which may differ between groups."
# By heading, the metrics of each table of a validation, and what explains them.
VALIDATION_TABLES = {
    "Counts": (COUNTS, "Samples, with each class or finding taken against all the others."),
    "By {}": (
        [SENSITIVITY, SPECIFICITY, PPV, NPV],
        "Sensitivity is the proportion of its cases that were found, and specificity that of the other cases that were "
        "not taken for it. The predictive values say how often a positive and a negative answer were right.",
    ),
    "Probabilities": (
        [AUROC, PRECISION, BRIER],
        "Average precision is the area under the precision-recall curve. The Brier score is the mean squared error of "
        "the probabilities, from 0 to 1; lower is better.",
    ),
    "Calibration": (
        CALIBRATION,
        "A logistic regression of the outcome on the stated log odds. A slope of 1 and an intercept of 0 are ideal. A "
        "slope under 1 means too sure, and an intercept under 0 at slope 1 means that the stated risks are too high. A "
        "class whose cases all score above the others has no finite slope, and is left out.",
    ),
}
SAFEGUARD_TABLE = {
    "Sets and warnings": (
        [IN_SET, SET_SIZE, FLAGGED],
        "How often the classes that could not be ruled out held the true one, how many they were, and how many cases "
        "the predictor flagged as unusual.",
    ),
}


class Wording(NamedTuple):
    """What a report shows of one type of label.

    Attributes:
        main: The metrics of the first table, starting with the one that gains are measured in.
        by_class: The metrics that are also given for each output.
        output, plural: What an output is called, such as "finding".
        units, meaning, by_class_meaning: Sentences that explain the figures.
        digits: Their format.
        best: "max" or "min", whichever is the best value of the first metric.
    """

    main: list[str]
    by_class: list[str]
    output: str
    units: str
    meaning: str
    by_class_meaning: str = ""
    plural: str | None = None
    digits: str = ".1f"
    best: str = "max"
