"""On rare classes from 5 shots: calibration, prediction sets, unusual inputs, and rare classes beside common ones."""

import numpy as np
from common import LARGE_SETS, arguments, figure, print_header, print_row, read, without_sites

import metamed as mm


def confidence(learner, rare, foreign):
    answers, flagged = [], []
    for support, query in mm.ClassEpisodes(rare, shots=5, count=100):
        predictor, truth = mm.adapt(support.cohort, learner), query.cohort.table.label
        chances, sets = predictor.predict_proba(query.cohort), predictor.predict_set(query.cohort, 0.9)
        right = np.array(predictor.classes)[chances.argmax(axis=1)] == truth
        covered = [label in kept for label, kept in zip(truth, sets, strict=True)]
        answers += zip(
            chances.max(axis=1), right, covered, map(len, sets), predictor.unusual(query.cohort), strict=True
        )
        flagged.append([predictor.unusual(each).mean() for each in foreign])
    stated, right, covered, size, ordinary = np.array(answers, float).T
    error = np.mean([abs(stated[rows].mean() - right[rows].mean()) for rows in np.array_split(stated.argsort(), 10)])
    return 100 * error, 100 * covered.mean(), size.mean(), 100 * ordinary.mean(), 100 * np.mean(flagged, axis=0).min()


if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    others = {name: read(data, name) for name in [*LARGE_SETS, "covid-cxr"]}
    others = {name: each.take(np.random.default_rng(0).permutation(len(each))[:100]) for name, each in others.items()}
    figures, joint = {}, {}
    for name in names:
        common, rare = without_sites(data, name)
        figures[name] = confidence(mm.train(common), rare, [each for other, each in others.items() if other != name])
        report = mm.evaluate(rare, train_on=common, keep_known=True, shots=5, count=50, calibration=False)
        joint[name] = [figure(report, "ridge", 5, metric).value for metric in ("known classes", "new classes")]
    print_header(
        "Set", "Calibration error", "Coverage of 90% sets", "Classes per set", "Ordinary pictures flagged as unusual, %"
    )
    for name, (*cells, _) in figures.items():
        print_row(name, *cells)
    print(
        f"\nOf another modality's pictures, at least {min(each[-1] for each in figures.values()):.1f}% were flagged.\n"
    )
    print_header("Set", "Accuracy on the common classes", "On the rare ones")
    for name, cells in joint.items():
        print_row(name, *cells)
