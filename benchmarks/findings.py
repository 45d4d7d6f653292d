"""Fourteen findings on chest films, from a few labelled ones, with an untrained learner."""

from common import arguments, figure, print_header, print_row, read, with_interval

import metamed as mm

SHOTS, METHODS = (30, 100, 300), ("ridge", "logistic regression")

if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["nih-multilabel"])
    report = mm.evaluate(read(data, name, label_type="multilabel"), shots=SHOTS, queries=300, count=20)
    print_header("Films", *(f"{method}: {what}" for what in ("AUROC", "balanced accuracy") for method in METHODS))
    for shots in SHOTS:
        areas = [with_interval(figure(report, method, shots, "AUROC")) for method in METHODS]
        print_row(shots, *areas, *(figure(report, method, shots).value for method in METHODS))
