"""Lung-nodule triage with the memory-augmented learner, which takes corrections one at a time after a shift.

An input is one radiologist's seven ratings of a nodule. Its label is "refer" where that reader rated malignancy 4 or 5,
and "routine" for 1 or 2. The simulated shift is a new reading protocol that reverses two of the scales.
"""

import numpy as np
import pandas as pd
from common import accuracy, arguments, print_header, print_row

import metamed as mm

RUNS, SHOTS, CORRECTIONS, REVERSED = 20, 5, (0, 1, 2, 5, 10, 20, 40), ["subtlety", "spiculation"]


def corrected(predictor, stream):
    """The predictor after each correction. Only a case that it gets wrong is added."""
    yield predictor
    for row in range(len(stream)):
        if predictor.predict(case := stream.take([row]))[0] != case.table.label[0]:
            yield (predictor := predictor.update(case))


if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["lidc-ratings"])
    rows = pd.read_csv(data / name / "ratings.csv").query("malignancy != 3").reset_index(drop=True)
    rows = rows.assign(label=np.where(rows.malignancy > 3, "refer", "routine"))
    rows = rows.drop(columns=["malignancy", "nodule", "internal_structure"])  # The last is the same in 99% of the rows.
    before, after = (mm.Cohort.read(each) for each in (rows, rows.assign(**(6 - rows[REVERSED]))))
    taught, others = before.split(share=0.5)
    print_header("Learner", "Before the shift", "After it", "1 correction", *CORRECTIONS[2:])
    for method in ("mann", "protonet"):
        learner, found = mm.train(taught, method, episodes={"shots": (2, 15), "unequal": True}), []
        for seed in range(RUNS):
            seen, tested = others.split(share=0.5, seed=seed)
            order = seen.table.sample(frac=1, random_state=seed)
            shown = order.groupby("label").head(SHOTS)
            stream = after.take(seen.rows[order.index[~order.patient.isin(shown.patient)]])
            first = mm.adapt(seen.take(shown.index), learner, keep_known=False)
            steps = dict(zip(range(max(CORRECTIONS) + 1), corrected(first, stream), strict=False))
            found.append([accuracy(first, tested), *(accuracy(steps[n], after.take(tested.rows)) for n in CORRECTIONS)])
        print_row(f"`{method}`", *np.mean(found, axis=0))
