"""Triage with a memory, which takes corrections one at a time after the scanner changes. The nodules are synthetic."""

import sys

import numpy as np
import pandas as pd

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 100
rng = np.random.default_rng(0)


def nodules(count, bias=0.0):
    """A sharper kernel makes every nodule look more spiculated, by `bias`."""
    refer = np.arange(count) % 2
    looks = {"diameter": rng.normal(8 + 1.5 * refer, 2), "spiculation": rng.normal(2 * refer + bias, 0.5)}
    return mm.Cohort.read(pd.DataFrame(looks | {"label": np.where(refer, "refer", "routine")}), patient="each-row")


learner = mm.train(nodules(300), "mann", steps=steps)
predictor, tested = mm.adapt(nodules(6), learner, keep_known=False), nodules(200, bias=1.5)

stream, corrections = nodules(60, bias=1.5), 0
print(f"after the change: {np.mean(tested.table.label == predictor.predict(tested)):.0%} right")
for row in range(len(stream)):
    case = stream.take([row])
    if predictor.predict(case)[0] != case.table.label[0]:
        predictor, corrections = predictor.update(case), corrections + 1  # No weight changes.
print(f"after {corrections} corrections: {np.mean(tested.table.label == predictor.predict(tested)):.0%} right")
