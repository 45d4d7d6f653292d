"""Rule lists distilled from a predictor that was adapted to a new hospital, beside a small decision tree."""

import numpy as np
import pandas as pd
from common import accuracy, arguments, print_header, print_row, read
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

import metamed as mm

DRAWS = 10

if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["heart-4sites"])
    cohort = read(data, name)
    plain = pd.read_csv(data / name / "heart.csv").drop(columns=["patient", "site", "disease"])
    print_header("Hospital", "Predictor", "Rules", "Agreement", "Number of rules", "A tree on the same labels")
    for site in sorted(set(cohort.table.site)):
        rest, here = cohort.split(sites=[site])
        learner, found = mm.train(rest), []
        for seed in range(DRAWS):
            # Half of the site gives up to five labels a class, and its rows the rules. The other half is tested.
            seen, tested = here.split(share=0.5, seed=seed)
            support = seen.take(seen.table.sample(frac=1, random_state=seed).groupby("label").head(5).index)
            predictor = mm.adapt(support, learner)
            rules = predictor.rules(seen.without_labels())
            tree = DecisionTreeClassifier(max_leaf_nodes=6, class_weight="balanced", random_state=0)
            guessed = tree.fit(plain.iloc[support.rows], support.table.label).predict(plain.iloc[tested.rows])
            ours = accuracy(predictor, tested), accuracy(rules, tested), 100 * rules.agreement(tested), len(rules.rules)
            found.append([*ours, 100 * balanced_accuracy_score(tested.table.label, guessed)])
        print_row(site.replace("_", " ").title(), *np.mean(found, axis=0))
    print(f"\n{rules}")
