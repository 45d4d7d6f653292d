"""What `train(tune=True)` adds to the default on rare classes. A set takes 6 to 17 core-minutes."""

from common import RARE_CLASSES, WAYS, arguments, figure, print_header, print_row, timed, with_interval, without_sites

import metamed as mm

SHOTS = (1, 5)

if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    print_header("Set", "Ways", "Shots", "The default", "Tuned", "Gain", "The tuned network's weight", "Core-minutes")
    for name in names:
        common, rare = without_sites(data, name)
        default = mm.train(common)
        tuned, seconds = timed(mm.train, common, tune=True)
        learners = {"default": default, "tuned": tuned}
        report = mm.evaluate(rare, learners, ways=WAYS[name], shots=SHOTS, baselines=False, calibration=False)
        weight = f"{tuned.record.metadata.training['tuned_proportion']:.2f}"
        for shots in SHOTS:
            accuracies = [figure(report, each, shots).value for each in learners]
            gain = with_interval(figure(report, "tuned", shots, "gain", "default"), "+")
            print_row(name, WAYS[name], shots, *accuracies, gain, weight, seconds / 60)
