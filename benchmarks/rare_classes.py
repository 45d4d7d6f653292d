"""The default learner on rare classes, beside plain baselines; and a ranked differential over all diseases."""

import numpy as np
import pandas as pd
from common import RARE_CLASSES, arguments, common_and_rare, figure, print_header, print_row, read, with_interval

import metamed as mm


def differential(data):
    """A fifth of the papers are held out, but never a disease's last one, so that all diseases stay candidates."""
    cohort = read(data, "phenopackets")
    labels, units = cohort.table.label.to_numpy(str), cohort.units
    held, papers = np.zeros(len(cohort), bool), np.random.default_rng(0).permutation(np.unique(units))
    for paper in papers:
        own = units == paper
        if len(set(units[held])) < len(papers) // 5 and set(labels[own]) <= set(labels[~held & ~own]):
            held |= own
    known, tested = cohort.take(~held), cohort.take(held)
    predictor = mm.adapt(known.take([]), mm.train(known, fewest_patients=1))
    truth = tested.table.label
    order = np.array(predictor.classes)[np.argsort(-predictor.predict_proba(tested), axis=1)]
    print_header("Diseases", "Test patients", "Top", "By patient", "By disease")
    for top in (1, 10):
        found = pd.Series((order[:, :top] == truth.to_numpy(str)[:, None]).any(axis=1))
        print_row(
            len(predictor.classes), len(tested), top, 100 * found.mean(), 100 * found.groupby(truth).mean().mean()
        )


if __name__ == "__main__":
    data, names = arguments(__doc__, [*RARE_CLASSES, "phenopackets", "differential"])
    print_header("Set", "Ways", "Shots", "metamed", "Nearest mean", "Logistic regression", "Site alone")
    for name in (name for name in names if name != "differential"):
        common, rare = common_and_rare(data, name)
        ways, count = (50, 50) if name == "phenopackets" else (min(5, len(rare.classes)), 200)
        # Where nearly all of a disease's patients come from one paper, there are not 5 examples from outside it.
        rare = rare.take(~rare.table.label.isin(mm.ClassEpisodes(rare).left_out))
        report = mm.evaluate(rare, "ridge", train_on=common, ways=ways, shots=(1, 5), count=count, calibration=False)
        for shots in (1, 5):
            plain = [figure(report, each, shots).value for each in ("nearest mean", "logistic regression")]
            site = figure(report, "site alone", shots).value if report.data["sites"] else ""
            print_row(name, ways, shots, with_interval(figure(report, "ridge", shots)), *plain, site)
    if "differential" in names:
        differential(data)
