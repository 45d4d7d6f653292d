"""Every learner on the default encoder, at 5 shots of the rare classes: at step 0, and once trained."""

from common import RARE_CLASSES, arguments, common_and_rare, figure, print_header, print_row

import metamed as mm

if __name__ == "__main__":
    data, names = arguments(__doc__, [name for name in mm.LEARNERS if name != "differential"])
    # Sites play no part in episodes of new classes, and learning from them would only add time.
    tasks = {name: common_and_rare(data, name, ignore=["site"] * (name == "ham10000")) for name in RARE_CLASSES}
    print_header("Learner", *(f"{name}: step 0, trained (step kept)" for name in tasks))
    for name in names:
        cells = []
        for common, rare in tasks.values():
            learners = {"step 0": mm.train(common, name, steps=0, validate=False), "trained": mm.train(common, name)}
            kept = learners["trained"].record.facts["training"]["kept_step"]
            report = mm.evaluate(rare, learners, shots=5, count=100, baselines=False, calibration=False)
            cells.append(f"{figure(report, 'step 0', 5).value:.1f}, {figure(report, 'trained', 5).value:.1f} ({kept})")
        print_row(name, *cells)
