"""What each augmentation adds to a Conv-4 prototypical network, trained from scratch on a handful of classes."""

from common import arguments, figure, print_header, print_row, with_interval, without_sites

import metamed as mm

MODALITIES = {"pbc-blood": "microscopy", "ham10000": "dermoscopy"}

if __name__ == "__main__":
    data, names = arguments(__doc__, MODALITIES)
    print_header("Set", "Episodes", "5-shot", "Gain over plain episodes")
    for name in names:
        common, rare = without_sites(data, name)
        variants = {
            "plain": {},
            "rotations": {"rotations": True},
            "colours": {"colours": True},
            "interpolate": {"interpolate": 0.5},
            "augment": {"augment": MODALITIES[name], "views": 3},
        }
        learners = {
            label: mm.train(
                mm.ClassEpisodes(common, ways=4, shots=3, queries=3, count=800, **options),
                mm.ProtoNet(mm.Conv4(width=32, size=32)),
                lr=3e-3,
                validate=False,
            )
            for label, options in variants.items()
        }
        report = mm.evaluate(rare, learners, shots=5, count=100, baselines=False, calibration=False)
        for label in variants:
            gain = with_interval(figure(report, label, 5, "gain", "plain"), "+") if label != "plain" else ""
            print_row(name, label, figure(report, label, 5).value, gain)
