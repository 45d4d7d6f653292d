"""Turn a predictor into a few rules, each with a typical patient. The records are synthetic."""

import numpy as np
import pandas as pd

import metamed as mm

rng = np.random.default_rng(0)
records = pd.DataFrame(
    {
        "age": rng.integers(35, 80, 500),
        "chest_pain": rng.choice(["none", "atypical", "typical"], 500),
        "cholesterol": rng.normal(230, 40, 500).round(),
    }
)
risk = (records.age - 62) / 6 + 3 * (records.chest_pain == "typical") + rng.normal(size=500)
cohort = mm.Cohort.read(records.assign(label=np.where(risk > 0, "disease", "well")), patient="each-row")
labelled, unlabelled, later = cohort.take(range(40)), cohort.take(range(40, 300)), cohort.take(range(300, 500))

rules = mm.adapt(labelled).rules(unlabelled.without_labels(), most=3)
print(rules, rules.prototypes, sep="\n")
right = later.table.label == rules.predict(later)
print(f"On later patients: {right.mean():.0%} right, and {rules.agreement(later):.0%} as the predictor")
