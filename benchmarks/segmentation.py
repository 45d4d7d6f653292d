"""Organs and cells from a few outlined examples. Half of the patients are tested, and the others serve for training."""

from common import arguments, figure, print_header, print_row, with_interval

import metamed as mm

SHOTS = {"chaos-t2-seg": (1,), "hippocampus-nifti": (1, 3), "wbc-4sites": (1, 5)}
EPISODES = {"chaos-t2-seg": 10, "hippocampus-nifti": 6, "wbc-4sites": 20}

if __name__ == "__main__":
    data, names = arguments(__doc__, SHOTS)
    print_header("Set", "Shots", "Method", "Dice", "Surface distance")
    for name in names:
        patients = {"patient": "each-row"} if name == "wbc-4sites" else {}
        cohort = mm.Cohort.read(data / name / "manifest.csv", label_type="mask", **patients).labelled()
        rest, tested = cohort.split(share=0.5)
        learners = {
            "ridge": "ridge",
            "ridge, organ episodes": mm.train(rest, validate=False),
            "ridge, superpixel episodes": mm.train(mm.SuperpixelEpisodes(rest), steps=60, validate=False),
            "local prototypes": "local",
            "one prototype a class": "protonet",
        }
        report = mm.evaluate(tested, learners, shots=SHOTS[name], queries=2, count=EPISODES[name], overlays=0)
        for shots in SHOTS[name]:
            for method in (*learners, "copying the mask"):
                dice, distance = (figure(report, method, shots, metric) for metric in ("Dice", "surface distance"))
                print_row(name, shots, method, with_interval(dice), distance.value)
