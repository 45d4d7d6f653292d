"""What each part of the default for pictures adds on the rare classes: the mean of three seeds, at 1 and 5 shots."""

from common import RARE_CLASSES, arguments, common_and_rare, figure, print_header, print_row

import metamed as mm
from metamed.core.modules import clone

SEEDS = range(3)


def only(learner, part):
    """With one of the pooling's three vectors."""
    pooling = (learner := clone(learner)).encoder.pooling
    weights = [weight * (place == part) for place, weight in enumerate(pooling.facts["weights"])]
    pooling.facts = pooling.facts | {"weights": weights}
    return learner


def variants(common):
    whole = [mm.train(common, seed=seed) for seed in SEEDS]
    return {
        "no training": mm.Ridge(),
        "whitening (step 0)": mm.train(common, steps=0),
        "and the pooling's means and spreads": [only(each, 0) for each in whole],
        "or its covariance": [only(each, 1) for each in whole],
        "or its texture": [only(each, 2) for each in whole],
        "or all three: the default": whole,
    }


if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    rows = {}
    for name in names:
        # Sites play no part in episodes of new classes, and learning from them would only add time.
        common, rare = common_and_rare(data, name, ignore=["site"] * (name == "ham10000"))
        report = mm.evaluate(
            rare, found := variants(common), shots=(1, 5), count=200, baselines=False, calibration=False
        )
        for label in found:
            rows.setdefault(label, []).append(" / ".join(f"{figure(report, label, k).value:.1f}" for k in (1, 5)))
    print_header("Variant", *names)
    for label, cells in rows.items():
        print_row(label, *cells)
