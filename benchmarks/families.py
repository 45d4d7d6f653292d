"""The three families of learners and the baselines on the six picture sets, each learner trained by its own loss.

Each set's suite writes its tables and plots to the folder `families/SET`. A run that was stopped goes on from there.
"""

import pandas as pd
from common import RARE_CLASSES, WAYS, arguments, print_header, print_row, without_sites

import metamed as mm

USUAL = ["ridge", "protonet", "maml", "transformer"]  # The default, and one of each family.
LEARNERS = [*USUAL, "matching", "anil", "mann", "hypernetwork"]


def accuracies(data, name, learners):
    """By shots and method. A suite has one number of ways, so each set gets its own."""
    table = mm.run_suite({name: without_sites(data, name)}, learners, f"families/{name}", ways=WAYS[name])
    return table.loc["within", name]


if __name__ == "__main__":
    data, names = arguments(__doc__, [*RARE_CLASSES, *LEARNERS], default=USUAL)
    sets = [name for name in RARE_CLASSES if name in names] or RARE_CLASSES
    named = [name for name in LEARNERS if name in names]
    learners = named or USUAL
    table = pd.concat({f"{name}, {WAYS[name]}-way": accuracies(data, name, learners) for name in sets}, axis=1)
    table["Mean rank"] = table.groupby(level=0).rank(ascending=False).mean(axis=1)
    print_header("Shots", "Method", *table.columns)
    for key, row in table.iterrows():
        print_row(*key, *row)
