"""What each part of the default adds at 5 shots: on training classes held out in turn, and then on the rare ones.

AdaptOptions are made on the first figure alone. The variants share cached features, of which each takes some parts.
"""

import numpy as np
import torch
from common import RARE_CLASSES, arguments, common_and_rare, figure, print_header, print_row

import metamed as mm

DEPTHS, POOLS, WIDTH = 4, 5, 384
DEFAULT = {"pools": 5, "shrinkage": 0.003, "mirror": False, "steps": 100, "interpolate": 0.0}
UNTRAINED = DEFAULT | {"steps": 0}
VARIANTS = {
    "start: mean and centre pools, shrinkage 0.001": UNTRAINED | {"pools": 2, "shrinkage": 0.001},
    "+ core pool": UNTRAINED | {"pools": 3, "shrinkage": 0.001},
    "+ spread pools": UNTRAINED | {"shrinkage": 0.001},
    "+ shrinkage 0.003": UNTRAINED,
    "+ 100 episodic steps (the default)": DEFAULT,
    "default, 400 steps": DEFAULT | {"steps": 400},
    "default, half of the tasks interpolated": DEFAULT | {"interpolate": 0.5},
    "default, no whitening": DEFAULT | {"shrinkage": 1e6},
    "default, mirror=True": DEFAULT | {"mirror": True},
}


def as_vectors(cohort, variant):
    encoder = mm.Pretrained(mirror=variant["mirror"])
    encoder.setup(cohort)
    with torch.no_grad():
        parts = encoder.prepare(cohort).view(len(cohort), DEPTHS, POOLS, WIDTH)[:, :, : variant["pools"]]
    return mm.Cohort.from_arrays(parts.flatten(1), cohort.table.label, patients=cohort.table.patient)


def accuracy(known, new, variant, count):
    encoder = mm.Embeddings([WIDTH] * DEPTHS * variant["pools"], variant["shrinkage"])
    episodes = {"interpolate": variant["interpolate"]}
    learner = mm.train(known, encoder=encoder, episodes=episodes, steps=variant["steps"], validate=variant["steps"] > 0)
    return figure(mm.evaluate(new, learner, shots=5, count=count, baselines=False, calibration=False), "ridge", 5).value


if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    tasks = [common_and_rare(data, name) for name in names]
    print_header("Variant", *(f"{name}: held out, rare" for name in names), "Mean: held out, rare")
    for label, variant in VARIANTS.items():
        pairs = []
        for common, rare in ([as_vectors(each, variant) for each in task] for task in tasks):
            halves = [common.split(classes=common.classes[start::2]) for start in (0, 1)]
            held_out = np.mean([accuracy(*half, variant, 100) for half in halves])
            pairs.append([held_out, accuracy(common, rare, variant, 200)])
        print_row(label, *("{:.1f}, {:.1f}".format(*pair) for pair in [*pairs, np.mean(pairs, axis=0)]))
