"""The papers' Omniglot table: Conv-4 at 28 pixels, the usual class split, and four rotations of each class.

Every learner has its default options. The runs are short: add steps to come nearer the papers.
"""

import numpy as np
from common import arguments, figure, print_header, print_row, timed, with_interval

import metamed as mm

PLANS = {  # The training episodes' ways and queries, the steps, and Adam's step size.
    "protonet": (40, 2, 4000, 4e-3),
    "matching": (40, 2, 2500, 4e-3),
    "maml": (10, 2, 2200, 4e-3),
    "fomaml": (10, 3, 3000, 4e-3),
    "reptile": (10, 2, 1200, 2e-3),
    "mann": (15, 2, 500, 4e-3),
    "transformer": (15, 2, 500, 4e-3),
}
PUBLISHED = {  # The manual says whose figures these are, and how their protocols differ.
    "protonet": "98.8 / 99.7",
    "matching": "98.1 / 98.9",
    "maml": "98.7 / 99.9",
    "fomaml": "91.8 / 98.1",
    "reptile": "95.4 / 98.9",
    "mann": "82.8 / 94.9",
    "transformer": "99.1 / 99.8",
}


def characters(data, split, turns=1):
    saved = np.load(data / "omniglot" / "omniglot.npz")
    names = saved["classes"][saved["labels"]]
    kept = np.isin(names, (data / "omniglot" / "splits" / f"{split}.txt").read_text().split())
    pictures = np.concatenate([np.rot90(saved["images"][kept], turn, axes=(1, 2)) for turn in range(turns)])
    return mm.Cohort.from_arrays(pictures, [f"{name} {turn}" for turn in range(turns) for name in names[kept]])


if __name__ == "__main__":
    data, names = arguments(__doc__, PLANS)
    training, test = characters(data, "train"), characters(data, "test", turns=4)
    print_header("Learner", "5-way 1-shot", "5-way 5-shot", "Published", "Core-minutes")
    for name in names:
        ways, queries, steps, lr = PLANS[name]
        episodes = mm.ClassEpisodes(training, ways=ways, shots=1, queries=queries, rotations=True)
        options = {"encoder": mm.Conv4(channels=1), "steps": steps, "batch": 1, "lr": lr, "validate": False}
        learner, seconds = timed(mm.train, episodes, name, **options)
        cells = []
        for shots, count in [(1, 250), (5, 30)]:
            plain = {"queries": 5, "baselines": False, "calibration": False}
            report = mm.evaluate(test, learner, ways=5, shots=shots, count=count, **plain)
            cells.append(with_interval(figure(report, name, shots)))
        print_row(f"`{name}`", *cells, PUBLISHED[name], seconds / 60)
