"""Predict a new patient's later scores from four early visits, with intervals. The records are synthetic."""

import numpy as np
import pandas as pd

import metamed as mm

rng = np.random.default_rng(0)
patient, day = np.arange(80).repeat(12), np.tile(np.arange(0, 360, 30), 80)
tremor = rng.normal(size=len(day))
level, response = rng.normal([30, 2], [8, 1], (80, 2))[patient].T
score = level + response * tremor + day / 60 + rng.normal(0, 0.5, len(day))
visits = pd.DataFrame({"patient": patient, "day": day, "tremor": tremor, "score": score})

known, new = mm.Cohort.read(visits, label="score", label_type="number", time="day").split(share=0.25)
learner = mm.train(known)  # A task is a patient, whose examples are earlier than the queries.
print(mm.evaluate(new, learner, shots=4, count=50))

predictor, last = mm.adapt(new.take(range(4)), learner), new.take([11])
print(
    "The last visit:",
    last.table.label.astype(float).round(1)[0],
    "predicted:",
    predictor.predict_interval(last).round(1),
)
