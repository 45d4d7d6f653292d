"""What whitening and training each add to the default for pictures, on the rare classes at 1 / 5 shots."""

from common import RARE_CLASSES, WAYS, arguments, figure, print_header, print_row, without_sites

import metamed as mm

SHOTS = (1, 5)

if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    print_header("Set", "Ways", "No training", "Whitening alone (`steps=0`)", "The default")
    for name in names:
        common, rare = without_sites(data, name)
        variants = {"untrained": mm.Ridge(), "whitened": mm.train(common, steps=0), "default": mm.train(common)}
        report = mm.evaluate(rare, variants, ways=WAYS[name], shots=SHOTS, baselines=False, calibration=False)
        cells = [" / ".join(f"{figure(report, each, shots).value:.1f}" for shots in SHOTS) for each in variants]
        print_row(name, WAYS[name], *cells)
