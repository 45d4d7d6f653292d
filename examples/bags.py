"""Label slides from their cells, and find the cells that tell. The measurements are synthetic."""

import numpy as np
import pandas as pd

import metamed as mm

rng = np.random.default_rng(0)
slide = np.arange(60).repeat(rng.integers(10, 40, 60))
atypical = (slide % 2 == 1) & (rng.random(len(slide)) < 0.2)
cells = pd.DataFrame(
    {
        "slide": slide,
        "label": np.where(slide % 2, "tumour", "benign"),  # Only a slide has one.
        "nucleus_area": rng.normal(40 + 25 * atypical, 6),
        "roundness": rng.normal(0.8 - 0.2 * atypical, 0.06),
    }
)
cohort = mm.Cohort.read(cells, bag="slide", patient="each-row")

predictor = mm.adapt(cohort.take(range(12)), encoder="bag-max")  # One atypical cell makes a tumour.
print(mm.evaluate(cohort.take(range(12, 60)), predictor))

scores = predictor.instance_scores(cohort.take([59]))[0][:, predictor.classes.index("tumour")]
print("The most suspicious cell of the last slide is atypical:", atypical[slide == 59][scores.argmax()])
