"""The three families of learners and the baselines on the six picture sets, each learner trained by its own loss.

The suite's tables and plots go to the folder `families`. A run that was stopped goes on from there.
"""

from common import RARE_CLASSES, arguments, print_header, print_row, read

import metamed as mm

LEARNERS = ["ridge", "protonet", "matching", "maml", "anil", "transformer", "mann", "hypernetwork"]
# A few slides or cases supply every class of these, so their pictures count as patients.
UNGROUPED = {"patient": "each-row", "ignore": ["patient"]}
OPTIONS = {"kather-textures": UNGROUPED, "chromosomes": UNGROUPED}
NOVEL = RARE_CLASSES | {
    "kather-textures": ["complex_stroma", "debris", "immune_cells", "tumour_epithelium"],
    "chromosomes": [f"chromosome_{number:02}" for number in range(7, 19)],
    "ovarian-us": ["mucinous_cystadenoma", "simple_cyst", "teratoma", "theca_cell_tumor"],
}

if __name__ == "__main__":
    data, names = arguments(__doc__, [*NOVEL, *LEARNERS])
    sets = [name for name in NOVEL if name in names] or NOVEL
    splits = {name: read(data, name, **OPTIONS.get(name, {})).split(classes=NOVEL[name]) for name in sets}
    learners = [name for name in LEARNERS if name in names] or LEARNERS
    table = mm.run_suite(splits, learners, "families", protocols=["within"], shots=(1, 5), count=200).loc["within"]
    print_header("Shots", "Method", *table.columns)
    for key, row in table.iterrows():
        print_row(*key, *row)
