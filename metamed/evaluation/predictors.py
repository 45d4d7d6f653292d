"""Putting one predictor to the test, as it is."""

import numpy as np

from metamed.adaptation.predictor import Predictor
from metamed.core.randomness import seeded
from metamed.evaluation import methods
from metamed.evaluation.guards import refuse_seen
from metamed.evaluation.report.report import Report
from metamed.evaluation.tasks.base import Task
from metamed.evaluation.trials import Trial
from tasksets.common.errors import InputError


def report_on(task: Task, predictor: Predictor) -> Report:
    if task.cohort.label_type != predictor.label_type:
        raise InputError(
            f'The predictor needs labels of the type "{predictor.label_type}". Read them with label_type=.'
        )
    task.cohort = predictor.target.matched(
        task.cohort, predictor.classes, predictor.scorer.label_statistics, task.notes
    )
    task.respell(predictor.classes, predictor.options.rename)
    task.check_predictor(predictor)
    task.notes += refuse_seen(predictor.fingerprints, task.cohort, "predictor")
    task.settings |= {"threshold": task.request.threshold, "examples": predictor.shots}
    cohort = task.cohort
    trial = Trial(min(predictor.shots.values()), np.empty(0, np.intp), np.arange(len(cohort)))
    with seeded(task.request.seed):
        trial.add("predictor", task.answers(predictor, cohort, predictor.classes))
    shown = ((predictor, cohort.take([row])) for row in range(len(cohort)))
    return task.report("One predictor", [trial], {"predictor": [methods.described(predictor.learner)]}, shown)
