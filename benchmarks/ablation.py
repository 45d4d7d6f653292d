"""The default for pictures before any episode, at 1 / 5 / 10 shots. rare_classes.py has it after them."""

from common import RARE_CLASSES, WAYS, arguments, common_and_rare, figure, print_header, print_row

import metamed as mm

SHOTS = (1, 5, 10)

if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    print_header("Set", "Ways", "No training", "Whitening alone (`steps=0`)")
    for name in names:
        common, rare = common_and_rare(data, name)
        variants = {"untrained": mm.Ridge(), "whitened": mm.train(common, steps=0, validate=False)}
        report = mm.evaluate(
            rare, variants, ways=WAYS[name], shots=SHOTS, count=200, baselines=False, calibration=False
        )
        cells = [" / ".join(f"{figure(report, each, shots).value:.1f}" for shots in SHOTS) for each in variants]
        print_row(name, WAYS[name], *cells)
