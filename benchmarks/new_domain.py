"""A laboratory with no common classes of its own: each data set is left out in turn, and the others are trained on."""

from common import LARGE_SETS, arguments, figure, print_header, print_row, read, with_interval, without_sites

import metamed as mm

UNSEEN = ("defungi", "knee-kl")  # These are never trained on.

if __name__ == "__main__":
    data, names = arguments(__doc__, [*LARGE_SETS, *UNSEEN])
    sides = {name: without_sites(data, name) for name in LARGE_SETS}
    learners = {}
    print_header("Left out", "Shots", "Untrained", "Trained on the others", "Gain")
    for name in names:
        others = tuple(each for each in sides if each != name)
        if others not in learners:
            learners[others] = mm.train(mm.Cohort.combine({each: sides[each][0] for each in others}))
        cohort = sides[name][1] if name in sides else read(data, name)
        methods = {"untrained": "ridge", "trained": learners[others]}
        report = mm.evaluate(cohort, methods, shots=(1, 5), count=200, baselines=False, calibration=False)
        for shots in (1, 5):
            gain = with_interval(figure(report, "trained", shots, "gain", "untrained"), "+")
            print_row(name, shots, *(figure(report, each, shots).value for each in ("untrained", "trained")), gain)
