"""Putting one predictor to the test, as it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from metamed.adaptation.predictor import Predictor
from metamed.evaluation import methods
from metamed.evaluation.guards import refuse_seen
from metamed.evaluation.report.figures import Breakdowns
from metamed.evaluation.report.report import Report
from metamed.evaluation.tasks import outcomes, overlap
from metamed.evaluation.trials import Answers, Trial
from metamed.scorers.classes import respelled
from metamed.scorers.options import shares_of
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown


def report_on(
    cohort: Cohort,
    predictor: Predictor,
    breakdowns: Breakdowns,
    settings: dict[str, Any],
    notes: list[str],
    overlays: int,
) -> Report:
    if cohort.label_type != predictor.label_type:
        raise InputError(
            f'The predictor needs labels of the type "{predictor.label_type}". Read them with label_type=.'
        )
    cohort = cohort.with_column("label", respelled(cohort, predictor.classes, predictor.choices.rename))
    for name in {*cohort.classes, *breakdowns.thresholds} - set(predictor.classes):
        if cohort.label_type == "class":
            raise unknown("class of the predictor", name, predictor.classes)
        notes.append(f'The predictor does not know the finding "{name}".')
    if not all(0 <= threshold <= 1 for threshold in breakdowns.thresholds.values()):
        raise InputError("A threshold is a probability. Give one from 0 to 1.")
    notes += refuse_seen(predictor.fingerprints, cohort, "predictor")
    trial = Trial(min(predictor.shots.values()), np.empty(0, np.intp), np.arange(len(cohort)))
    settings |= {"threshold": breakdowns.thresholds, "examples": predictor.shots}
    if cohort.label_type == "class":
        shares_of(breakdowns.prevalence, predictor.classes)
        settings["assumed prevalence"] = predictor.prevalence
        trial.add("predictor", Answers(predictor.classes, predictor.predict_proba(cohort), True))
    else:
        trial.add("predictor", outcomes.answers_of(predictor, cohort, predictor.classes))
    described = {"predictor": [methods.described(predictor.learner)]}
    report = Report.of("One predictor", cohort, [trial], breakdowns, described, settings, sorted(notes))
    shown = [cohort.take([row]) for row in range(len(cohort))[: overlays * (cohort.label_type == "mask")]]
    return replace(report, overlays=[overlap.overlay(query, predictor.predict(query)[0]) for query in shown])
