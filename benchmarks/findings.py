"""Fourteen findings on chest films. Half of the patients are trained on, and the others give examples and queries."""

from common import arguments, figure, print_header, print_row, read, with_interval

import metamed as mm

SHOTS = (30, 100)

if __name__ == "__main__":
    data, (name,) = arguments(__doc__, ["nih-multilabel"])
    known, others = read(data, name, label_type="multilabel").split(share=0.5)
    learners = {"trained": mm.train(known), "without the pooling": mm.train(known, steps=0), "untrained": mm.Ridge()}
    report = mm.evaluate(others, learners, shots=SHOTS, queries=200, count=20)
    print_header("Method", *(f"{shots} films: {what}" for shots in SHOTS for what in ("AUROC", "balanced accuracy")))
    for method in [*learners, "logistic regression on frozen features"]:
        cells = [(with_interval(figure(report, method, k, "AUROC")), figure(report, method, k).value) for k in SHOTS]
        print_row(method, *(cell for pair in cells for cell in pair))
