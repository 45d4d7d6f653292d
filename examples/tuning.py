"""Tune a learner's settings with Optuna, on validation classes. The test classes are used once, at the end.

The pictures are synthetic. It needs `pip install optuna`.
"""

import sys
import tempfile

import optuna

import metamed as mm

trials = int(sys.argv[1]) if sys.argv[1:] else 12
steps = 10 * trials


class Pruning(mm.Callback):
    """Tells Optuna of each validation, and ends a trial that lags behind the others."""

    def __init__(self, trial):
        self.trial = trial

    def on_validation(self, state):
        self.trial.report(state.validation[state.step]["accuracy"], state.step)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def trained(trial, **options):
    learner = mm.ProtoNet(mm.Conv4(width=trial.suggest_categorical("width", [8, 16])))
    lr = trial.suggest_float("lr", 3e-4, 3e-2, log=True)
    return mm.train(training, learner, episodes={"queries": 3}, steps=steps, lr=lr, validate=validation, **options)


def objective(trial):
    record = trained(trial, callbacks=[Pruning(trial)]).record.metadata.training
    return next(each["accuracy"] for each in record["validation"] if each["step"] == record["kept_step"])


with tempfile.TemporaryDirectory() as folder:
    cohort = mm.synthetic_lesions(folder, size=24)  # For your own: mm.Cohort.read("manifest.csv")
    common, test = cohort.split(classes=["lobed dotted", "lobed ringed", "oval striped"])
    training, validation = common.split(classes=["oval dotted", "oval ringed", "lobed striped"])

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    print(f"best settings: {study.best_params}, with {study.best_value:.0%} on the validation classes")

    best = trained(optuna.trial.FixedTrial(study.best_params))
    print(mm.evaluate(test, {"tuned": best}, shots=5, count=4 * trials))
