"""Search, unknown classes, wrong labels and explanations on rare classes; drift between sites; the speed of search."""

import numpy as np
import torch
from common import LARGE_SETS, arguments, print_header, print_row, read, timed, without_sites
from sklearn.metrics import average_precision_score, roc_auc_score

import metamed as mm

MEASURES = (
    "`search`: average precision",
    "The same by chance",
    "`novelty`: AUROC for the unknown class",
    "`unusual`: flagged of the unknown class",
    "`unusual`: flagged of the known classes",
    "`worth`: AUROC for wrong labels",
    "`explain`: fall in probability without the marked squares",
    "The same without random squares",
)


def search(learner, rare, rng):
    """Three examples, and an archive with 5 other patients' cases of their class among up to 200."""
    labels = rare.table.label.to_numpy(str)
    for _ in range(30):
        wanted = labels == rng.choice(rare.classes)
        examples = rng.permutation(np.flatnonzero(wanted))[:3]
        free = ~np.isin(rare.units, rare.units[examples])
        hidden, others = (rng.permutation(np.flatnonzero(free & side)) for side in (wanted, ~wanted))
        archive = np.concatenate([hidden[:5], others[:195]])
        found = mm.search(rare.take(examples), rare.take(archive), learner, top=None)
        yield average_precision_score(wanted[archive[found.row]], found.score), wanted[archive].mean()


def unknown_classes(learner, rare, rng):
    for support, query in mm.ClassEpisodes(rare, shots=5, count=40):
        absent, known = rng.choice(support.cohort.classes), support.cohort
        predictor = mm.adapt(known.take(known.table.label != absent), learner)
        unknown, flags = (query.cohort.table.label == absent).to_numpy(), predictor.unusual(query.cohort)
        yield roc_auc_score(unknown, predictor.novelty(query.cohort)), flags[unknown].mean(), flags[~unknown].mean()


def wrong_labels(learner, rare, rng):
    for support, _ in mm.ClassEpisodes(rare, shots=10, count=10):
        labels = support.cohort.table.label.to_numpy(object, copy=True)
        wrong = rng.permutation(len(labels)) < len(labels) // 10
        labels[wrong] = [rng.choice(np.setdiff1d(labels, [label])) for label in labels[wrong]]
        yield [roc_auc_score(~wrong, mm.adapt(support.cohort.with_labels(labels), learner).worth())]


def explanations(learner, rare, rng):
    """The fall in the answer's probability without the 4 weightiest of 16 squares, and without 4 at random."""
    for support, query in mm.ClassEpisodes(rare, shots=5, count=5):
        predictor, case = mm.adapt(support.cohort, learner), query.cohort.take([rng.integers(len(query.cohort))])
        (found,) = predictor.explain(case, grid=4)
        marked = found.weights.rank(ascending=False, method="first").to_numpy() <= 4
        removed = torch.tensor(np.array([marked, *(rng.permutation(marked) for _ in range(3))]))
        left = predictor.probabilities(predictor.scorer(predictor.scorer.encoder.occlusion(case, 4).without(removed)))
        falls = predictor.predict_proba(case).max() - left[:, predictor.classes.index(found.label)].numpy()
        yield falls[0], falls[1:].mean()


def drift(cohort, shots, rng):
    """The share of alarms on 30 cases from the examples' own site, and on 30 from each other site."""
    table, alarms = cohort.table, {True: [], False: []}
    for home in np.repeat(table.site.unique(), 5):
        support = table[table.site == home].sample(frac=1, random_state=rng).groupby("label").head(shots).index
        predictor = mm.adapt(cohort.take(support))
        for site, rows in table.drop(support).groupby("site"):
            alarms[site == home].append(predictor.drift(cohort.take(rows.sample(30, random_state=rng).index)).shifted)
    return [100 * np.mean(each) for each in alarms.values()]


if __name__ == "__main__":
    (data, names), rng = arguments(__doc__, [*LARGE_SETS, "drift", "speed"]), np.random.default_rng(0)
    figures = {}
    for name in (each for each in names if each in LARGE_SETS):
        common, rare = without_sites(data, name)
        learner, parts = mm.train(common), (search, unknown_classes, wrong_labels, explanations)
        figures[name] = np.concatenate([100 * np.mean(list(part(learner, rare, rng)), axis=0) for part in parts])
    if figures:
        print_header("Measure", *figures)
        for row in zip(MEASURES, *figures.values(), strict=True):
            print_row(*row)
    if "drift" in names:
        print()
        print_header("Drift, on batches of 30", "Alarms at the examples' site", "Alarms at another site")
        for name, shots in {"wbc-4sites": 5, "heart-4sites": 10}.items():
            print_row(f"{name}, {shots} examples a class", *drift(read(data, name), shots, rng))
    if "speed" in names:
        archive = mm.Cohort.from_arrays(rng.standard_normal((100_000, 768), np.float32))
        seconds = timed(mm.search, archive.take([0, 1, 2]), archive, encoder="embeddings")[1]
        print(f"100,000 vectors of 768 numbers: {seconds:.1f} s")
