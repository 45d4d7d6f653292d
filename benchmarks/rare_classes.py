"""The default learner on rare classes, beside plain baselines."""

from common import RARE_CLASSES, arguments, common_and_rare, figure, print_header, print_row, with_interval

import metamed as mm
from metamed.evaluation.baselines import ON_LEARNED

LOGISTIC = "Logistic regression on frozen features", "On the learner's vectors"

if __name__ == "__main__":
    data, names = arguments(__doc__, [*RARE_CLASSES, "phenopackets"])
    print_header("Set", "Ways", "Shots", "metamed", "Nearest mean", *LOGISTIC, "Site alone")
    for name in names:
        common, rare = common_and_rare(data, name)
        ways, count = (50, 50) if name == "phenopackets" else (min(5, len(rare.classes)), 200)
        # Where nearly all of a disease's patients come from one paper, there are not 5 examples from outside it.
        rare = rare.take(~rare.table.label.isin(mm.ClassEpisodes(rare).left_out))
        report = mm.evaluate(rare, {"ours": mm.train(common)}, ways=ways, shots=(1, 5), count=count, calibration=False)
        for shots in (1, 5):
            plain = ("nearest mean", "logistic regression on frozen features", ON_LEARNED)
            plain = [figure(report, each, shots).value for each in plain]
            site = figure(report, "site alone", shots).value if report.data["sites"] else ""
            print_row(name, ways, shots, with_interval(figure(report, "ours", shots)), *plain, site)
