"""Learners at 1 and 5 shots of the rare classes: at step 0, and once trained.

The encoder is the default one's fixed vectors, whitened, so that a gain is the learner's own. With "others", a learner
is trained on the two other sets alone, and gets only the whitening from this one's common classes.
"""

import numpy as np
import torch
from common import LARGE_SETS, arguments, print_header, print_row, without_sites
from torch import nn

import metamed as mm

IN_CONTEXT = ("mann", "transformer", "hypernetwork", "relation")
NAMES = ("ridge", "generated", *IN_CONTEXT)


def whitened(data, name):
    common, rare = without_sites(data, name)
    learner = mm.Ridge(mm.Pretrained(trainable=False)).eval()
    learner.fit_encoder(common)
    with torch.no_grad():
        return [
            mm.Cohort.from_arrays(learner.embed(each), each.column("label"), patients=each.column("patient"))
            for each in (common, rare)
        ]


@torch.no_grad()
def accuracies(learner, episodes):
    def one(support, query):
        return learner.target.accuracy(learner.score(learner.adapt(support), query.inputs), query.y).item()

    return " / ".join(f"{100 * np.mean([one(*learner.prepare(each)) for each in some]):.1f}" for some in episodes)


if __name__ == "__main__":
    data, names = arguments(__doc__, NAMES)
    sets = {name: whitened(data, name) for name in LARGE_SETS}
    tests = {
        name: [list(mm.ClassEpisodes(rare, ways=min(5, len(rare.classes)), shots=k, count=100)) for k in (1, 5)]
        for name, (_, rare) in sets.items()
    }
    print_header("Learner", "Trained on", *sets)
    for name in names:
        rows = {}
        for tested, (common, _) in sets.items():
            learner = mm.LEARNERS[name](nn.Identity())
            learners = {"step 0": mm.train(common, learner, steps=0, validate=False)}
            if name in IN_CONTEXT:
                others = mm.Cohort.combine({other: each for other, (each, _) in sets.items() if other != tested})
                learners["its own"] = mm.train(common, learner, steps=100, validate=False)
                learners["others"] = mm.train(others, learner, steps=100, validate=False)
            for training, each in learners.items():
                rows.setdefault(training, []).append(accuracies(each, tests[tested]))
        for training, cells in rows.items():
            print_row(f"`{name}`", training, *cells)
