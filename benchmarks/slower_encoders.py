"""What the slower settings of the picture encoder add on rare classes, from 70 pictures of each class."""

from common import LARGE_SETS, arguments, figure, print_header, print_row, timed, with_interval, without_sites

import metamed as mm

PICTURES = 70
VARIANTS = {"the default": {}, "`mirror=True`": {"mirror": True}, '`"dinov2-base"`': {"model": "dinov2-base"}}


def some(cohort):
    return cohort.take(cohort.table.sample(frac=1, random_state=0).groupby("label").head(PICTURES).index.sort_values())


if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    print_header("Set", "Encoder", "1-shot", "5-shot", "Gain at 5 shots", "Training, core-minutes")
    for name in names:
        common, rare = map(some, without_sites(data, name))
        learners, seconds = {}, {}
        for label, options in VARIANTS.items():
            (encoder := mm.Pretrained(**options)).setup(common)
            encoder.preload(common)
            learners[label], seconds[label] = timed(mm.train, common, encoder=encoder, validate=False)
        report = mm.evaluate(rare, learners, shots=(1, 5), count=200, baselines=False, calibration=False)
        for place, label in enumerate(learners):
            gain = with_interval(figure(report, label, 5, "gain", "the default"), "+") if place else ""
            print_row(name, label, *(figure(report, label, k).value for k in (1, 5)), gain, seconds[label] / 60)
