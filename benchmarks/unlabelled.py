"""What a pool of unlabelled pictures adds to a few examples of rare classes, and to a few positives alone."""

import numpy as np
from common import LARGE_SETS, accuracy, arguments, print_header, print_row
from learners import whitened
from sklearn.metrics import roc_auc_score
from torch import nn

import metamed as mm

EPISODES, METHODS = 25, ("propagation", "soft-kmeans", "self-training", "co-training", "s3vm")


def spare_rows(cohort, episode, rng):
    """By class, the rows of patients who are not in the episode, shuffled."""
    free = ~np.isin(cohort.units, cohort.units[np.concatenate([side.rows for side in episode])])
    return {name: rng.permutation(np.flatnonzero(free & (cohort.table.label == name))) for name in cohort.classes}


def pools(name, rare, learner):
    """An even pool has 30 of each class, and a skewed one 40 of one and 2 of the others. A foreign one has 15 of each,
    and 30 of each class that the episode lacks.
    """
    rng, ways = np.random.default_rng(0), min(5, len(rare.classes))
    for shots, kind in [(1, "even"), (1, "skewed"), (1, "foreign"), (5, "even")]:
        scores = []
        for episode in mm.ClassEpisodes(
            rare, ways=ways - 1 - ways // 5 if kind == "foreign" else ways, shots=shots, count=EPISODES
        ):
            spare, (support, query), own = spare_rows(rare, episode, rng), episode, episode.support.classes
            counts = {
                "even": dict.fromkeys(own, 30),
                "skewed": dict.fromkeys(own, 2) | {own[0]: 40},
                "foreign": dict.fromkeys(spare, 30) | dict.fromkeys(own, 15),
            }[kind]
            pool = rare.take(np.concatenate([spare[each][:count] for each, count in counts.items()])).without_labels()
            predictors = (
                mm.adapt(support.cohort, learner, unlabelled=pool, pool_method=each) for each in ("none", *METHODS)
            )
            scores.append([accuracy(each, query.cohort) for each in predictors])
        gains = np.array(scores)[:, 1:] - np.array(scores)[:, :1]
        errors = 2 * gains.std(axis=0) / len(gains) ** 0.5
        cells = (f"{gain:+.1f} ± {error:.1f}" for gain, error in zip(gains.mean(axis=0), errors, strict=True))
        print_row(name, shots, kind, np.mean(scores, axis=0)[0], *cells)


def positives(name, rare, learner):
    """Five positives, and a pool with 20 of every class. The plain way calls the whole pool negative."""
    rng, scores = np.random.default_rng(0), []
    for episode in mm.ClassEpisodes(rare, ways=min(5, len(rare.classes)), shots=5, count=EPISODES):
        (support, query), wanted = episode, episode.support.classes[0]
        shown = support.rows[support.labels == 0]
        pool = np.concatenate([rows[:20] for rows in spare_rows(rare, episode, rng).values()])
        plain = rare.take([*shown, *pool]).with_labels([wanted] * len(shown) + ["other"] * len(pool))
        ours = mm.adapt(rare.take(shown), learner, unlabelled=rare.take(pool).without_labels())
        truth, found = query.cohort.with_labels(np.where(query.labels, "other", wanted)), []
        for predictor in (ours, mm.adapt(plain, learner)):
            lead = predictor.scores(truth).diff()[:, 0] * (1 if predictor.classes[1] == wanted else -1)
            found += [accuracy(predictor, truth), 100 * roc_auc_score(query.labels == 0, lead)]
        scores.append(found)
    print_row(name, *np.mean(scores, axis=0))


if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    ready = [(name, whitened(data, name)[1], mm.Ridge(nn.Identity())) for name in names]
    print_header("Set", "Shots", "Pool", "No pool", *METHODS)
    for each in ready:
        pools(*each)
    print()
    print_header("Set", "Accuracy", "AUROC", "Pool as negatives: accuracy", "AUROC")
    for each in ready:
        positives(*each)
