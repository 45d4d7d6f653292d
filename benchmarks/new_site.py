"""Each site left out in turn: not adapting, the new site alone, pooled retraining, and adapting."""

import numpy as np
from common import arguments, figure, print_header, print_row, read

import metamed as mm

FEWEST = 8  # A class is scored at a site that has this many patients of it.


def left_out(cohort, site):
    rest, here = cohort.split(sites=[site])
    return mm.train(rest), rest, here.take(here.table.groupby("label").patient.transform("nunique") >= FEWEST)


def without_labels(learner, here):
    """With no labelled example: not adapting, and given half of the site unlabelled. The other half is scored."""
    halves = np.array_split(np.random.default_rng(0).permutation(len(here)), 2)
    pool, tested = (here.take(half) for half in halves)
    predictors = (mm.adapt(here.take([]), learner, unlabelled=each) for each in (None, pool.without_labels()))
    return [mm.evaluate(tested, each).to_frame().value[0] for each in predictors]


def with_examples(learner, rest, here):
    options = {"new_site": True, "count": 40, "queries": 30, "calibration": False}
    report = mm.evaluate(here, learner, train_on=rest, **options)
    with_pool = mm.evaluate(here, learner, transductive=True, **options)
    methods = [(report, name) for name in ("not adapting", "the new site alone", "pooled retraining", "ridge")]
    return [[figure(*method, shots).value for method in [*methods, (with_pool, "ridge")]] for shots in (1, 5)]


if __name__ == "__main__":
    data, names = arguments(__doc__, ["heart-4sites", "wbc-4sites", "ham10000"])
    methods = ["Not adapting", "New site alone", "Pooled retraining", "Adapting", "With unlabelled"]
    print_header("Set", "Shots", *methods, "Gain at the worst site")
    for name in names:
        cohort = read(data, name)
        sites = [left_out(cohort, site) for site in sorted(set(cohort.table.site))]
        plain, aligned = np.array([without_labels(learner, here) for learner, _, here in sites]).T
        print_row(name, 0, plain.mean(), "", "", "", aligned.mean(), f"{(aligned - plain).min():+.1f}")
        scores = np.array([with_examples(*each) for each in sites])
        for shots, by_site in zip((1, 5), scores.swapaxes(0, 1), strict=True):
            print_row(name, shots, *by_site.mean(axis=0), f"{(by_site[:, 3] - by_site[:, 0]).min():+.1f}")
