"""Meta-train two learners on common lesions, and compare them on rare ones. The pictures are synthetic."""

import sys
import tempfile

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 300

with tempfile.TemporaryDirectory() as folder:
    cohort = mm.synthetic_lesions(folder, size=24)  # For your own: mm.Cohort.read("manifest.csv")
    common, rare = cohort.split(classes=["lobed dotted", "lobed ringed", "oval striped"])

    episodes = mm.ClassEpisodes(common, ways=(3, 5), shots=(1, 3), queries=3)
    methods = {
        "prototypes": mm.ProtoNet(mm.Conv4(width=16)),
        "MAML": mm.MAML(mm.Conv4(width=16), inner_steps=1, head="prototypes"),
    }
    learners = {name: mm.train(episodes, method, steps=steps, batch=1, lr=3e-3) for name, method in methods.items()}

    print(mm.evaluate(rare, learners, shots=(1, 5), count=max(5, steps // 6), calibration=False))
