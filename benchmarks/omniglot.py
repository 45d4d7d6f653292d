"""The papers' Omniglot table: Conv-4 at 28 pixels, the usual class split, and four rotations of each class."""

import numpy as np
from common import arguments, figure, print_header, print_row, timed

import metamed as mm

# The learner's options, the training episodes' ways and queries, the steps, and Adam's step size.
PLANS = {
    "protonet": ({}, 40, 2, 4000, 4e-3),
    "matching": ({}, 40, 2, 2500, 4e-3),
    "maml": ({"inner_steps": 2, "inner_lr": 0.2}, 10, 2, 2500, 3e-3),
    "fomaml": ({"inner_steps": 3, "inner_lr": 0.2}, 10, 2, 3500, 3e-3),
    "reptile": ({"inner_steps": 8, "inner_lr": 0.2}, 10, 1, 2000, 3e-3),
    "reptile-prototypes": ({"inner_steps": 3, "head": "prototypes"}, 10, 2, 1200, 2e-3),
    "mann": ({}, 20, 2, 1200, 3e-3),
    "transformer": ({}, 20, 2, 2000, 3e-3),
}


def characters(data, split, turns=1):
    saved = np.load(data / "omniglot" / "omniglot.npz")
    names = saved["classes"][saved["labels"]]
    kept = np.isin(names, (data / "omniglot" / "splits" / f"{split}.txt").read_text().split())
    pictures = np.concatenate([np.rot90(saved["images"][kept], turn, axes=(1, 2)) for turn in range(turns)])
    return mm.Cohort.from_arrays(pictures, [f"{name} {turn}" for turn in range(turns) for name in names[kept]])


if __name__ == "__main__":
    data, names = arguments(__doc__, PLANS)
    training, validation, test = characters(data, "train"), characters(data, "val"), characters(data, "test", turns=4)
    print_header("Learner", "5-way 1-shot", "5-way 5-shot", "20-way 1-shot", "20-way 5-shot", "Core-minutes")
    for name in names:
        options, ways, queries, steps, lr = PLANS[name]
        episodes = mm.ClassEpisodes(training, ways=ways, shots=1, queries=queries, rotations=True)
        learner = mm.LEARNERS[name.split("-")[0]](mm.Conv4(channels=1), **options)
        learner, seconds = timed(mm.train, episodes, learner, steps=steps, batch=1, lr=lr, validate=validation)
        cells = []
        for ways, shots, count in [(5, 1, 1000), (5, 5, 200), (20, 1, 200), (20, 5, 50)]:
            plain = {"queries": 3, "baselines": False, "calibration": False}
            report = mm.evaluate(test, learner, ways=ways, shots=shots, count=count, **plain)
            cells.append(figure(report, learner.name, shots).value)
        print_row(name, *cells, seconds / 60)
