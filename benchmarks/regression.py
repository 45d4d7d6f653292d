"""A new patient's later Parkinson's scores from early recordings, and the sinusoids of Finn et al. (2017)."""

import numpy as np
import torch
from common import arguments, figure, print_header, print_row
from torch import nn

import metamed as mm

LEARNERS = ("ridge", "protonet")


def parkinsons(data):
    """Three folds of patients. The support set is five recordings from the first quarter of a patient's."""
    sheet = data / "parkinsons-tele/parkinsons.csv"
    cohort = mm.Cohort.read(sheet, label="total_updrs", label_type="number", ignore="motor_updrs")
    folds, reports = cohort.table.patient.factorize()[0] % 3, []
    for held in range(3):
        rest, tested = cohort.take(folds != held), cohort.take(folds == held)
        reports.append(mm.evaluate(tested, LEARNERS, train_on=rest, shots=5, count=100))

    def mean(method, metric):
        return np.mean([figure(report, method, 5, metric).value for report in reports])

    print_header("Method", "Mean absolute error", "Within the 90% interval, %", "Interval width")
    for method in (*LEARNERS, "support mean", "not adapting"):
        interval = [mean(method, each) for each in ("within the 90% interval", "interval width") if method in LEARNERS]
        print_row(method, f"{mean(method, 'mean absolute error'):.2f}", *(interval or ["", ""]))
    print()


def waves(count, seed):
    """Each is a patient of 20 records: amplitudes from 0.1 to 5, phases from 0 to pi, inputs from -5 to 5."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-5, 5, (count, 20))
    y = rng.uniform(0.1, 5, (count, 1)) * np.sin(x - rng.uniform(0, np.pi, (count, 1)))
    return mm.Cohort.from_arrays(x.reshape(-1, 1), y.ravel(), patients=np.arange(count).repeat(20) + seed * count)


def sinusoids(_):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU())
    episodes, tested = mm.PatientEpisodes(waves(2000, 0), shots=10, ordered=False), waves(200, 100)
    maml = mm.MAML(network, inner_steps=2, test_steps=10, inner_lr=0.1)
    print_header("Method", "Mean squared error from 10 points")
    for name, method, steps in [("maml, untrained", maml, 0), ("maml", maml, 1500), ("ridge", mm.Ridge(network), 1500)]:
        learner, errors = mm.train(episodes, method, steps=steps, batch=8, lr=0.01, validate=False), []
        for support, query in np.arange(len(tested)).reshape(-1, 2, 10):
            predicted = mm.adapt(tested.take(support), learner).predict(tested.take(query))
            errors.append((predicted - tested.take(query).table.label.astype(float)) ** 2)
        print_row(name, f"{np.mean(errors):.2f}")


if __name__ == "__main__":
    parts = {"parkinsons-tele": parkinsons, "sinusoids": sinusoids}
    data, names = arguments(__doc__, parts)
    for name in names:
        parts[name](data)
