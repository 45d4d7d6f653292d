"""Testing on every row of a cohort: predictors as they are, or learners by cross-validation."""

import numpy as np
import pandas as pd

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import ProbabilityPredictor
from metamed.adaptation.spelling import respelled
from metamed.analysis.summary import of_predictor
from metamed.evaluation.guards import refuse_seen
from metamed.evaluation.methods import Methods, described
from metamed.evaluation.report.metrics import Row
from metamed.evaluation.report.report import Report, ValidationReport
from metamed.evaluation.report.validation import Validation
from metamed.evaluation.tasks.base import Task
from metamed.evaluation.tasks.overlap import overlay
from metamed.evaluation.trials import Answers, Trial, answered
from metamed.scorers.base import repeatable
from metamed.storage.companion import Companion
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.splits import fold_numbers

_NO_CHECKSUM = "It was not loaded from a file, so it has no checksum."


def of_predictors(task: Task, predictors: dict[str, Predictor]) -> Report:
    """The report on predictors that all answer the same patients."""
    for name, predictor in predictors.items():
        if task.cohort.label_type != predictor.label_type:
            raise InputError(f'"{name}" needs labels of the type "{predictor.label_type}". Read them with label_type=.')
        task.respell(predictor.classes, predictor.options.rename)
    for name, predictor in predictors.items():
        task.notes += refuse_seen(predictor.fingerprints, task.cohort, name, predictor.companion is Companion.PRESENT)
        task.notes += _lacking(task, name, predictor)
    weights, cohort = task.real_weights(), task.cohort
    trial = Trial(0, np.arange(0), np.arange(len(cohort)), calibrated=task.request.calibration)
    for name, predictor in predictors.items():
        own = predictor.matched(cohort, task.notes)
        with repeatable(predictor.learner, task.request.seed):
            trial.answers[name] = [task.answers(predictor, own, trial)._replace(flagged=predictor.unusual(own))]
        shown = trial.query[: task.request.overlays] if len(trial.answers) == 1 else ()  # Of the first predictor.
        task.results["overlays"] += [overlay(predictor, own.take(row)) for row in shown]
    task.title, task.settings["threshold"] = "Validation", task.request.threshold
    # They answered one trial, but each had examples of its own.
    _record(task, trial, weights, {name: min(each.shots.values()) for name, each in predictors.items()})
    return task.report(ValidationReport, {name: [_described(each, task)] for name, each in predictors.items()})


def of_folds(task: Task, methods: Methods, count: int) -> Report:
    """The report on all the folds' answers together, as `sklearn.model_selection.cross_val_predict` gives them.

    A patient is in one fold, and each class's patients are dealt out evenly.
    """
    if not isinstance(count, int) or count < 2:
        raise InputError(f"folds={count!r} must be a whole number of at least 2.")
    seed, labels, folds = task.request.seed, task.cohort.column("label"), []
    # Numbers, masks and labels that occur once are all dealt out together.
    strata = pd.factorize(labels.where(labels.duplicated(keep=False) & bool(task.cohort.classes)))[0]
    numbers = fold_numbers(task.cohort.units, count, strata, seed)
    if (most := numbers.max() + 1) < count:
        raise InputError(f"The cohort has too few patients for {count} folds. Use folds={most}, or add patients.")
    for number in range(count):
        rest, held = np.flatnonzero(numbers != number), np.flatnonzero(numbers == number)
        folds.append(Trial(task.shots_in(rest), rest, held, number=number, base_seed=seed))
    task.methods = methods
    task.train()
    task.respell(task.methods.known_to_any, {})
    task.set_up()
    weights, folds = task.real_weights(), answered(folds, task.ask)
    whole = Trial(0, np.arange(0), np.concatenate([fold.query for fold in folds]), calibrated=task.request.calibration)
    for name in folds[0].answers:
        seeds = zip(*(fold.answers[name] for fold in folds), strict=True)
        whole.answers[name] = [_joined(answers, task.absent) for answers in seeds]
    task.title, task.protocol = "Cross-validation", f"{count} folds by patient"
    task.settings |= {"folds": count, "seed": seed}
    task.notes.append("The intervals allow for other test patients, but not for other examples to adapt to.")
    task.note_methods(folds)
    _record(task, whole, weights, dict.fromkeys(whole.answers, min(fold.shots for fold in folds)))
    return task.report(ValidationReport, task.methods.described())


def _record(task: Task, trial: Trial, weights: np.ndarray, shots: dict[str, int]) -> None:
    """Add to the report each method's results on a trial of the whole cohort, under that method's `shots`."""
    outputs = task.cohort.labelling.exploded(task.cohort.column("label"))
    cases = pd.get_dummies(outputs).groupby(level=0).any().reindex(trial.query, fill_value=False)
    figures = task.figures([trial])
    for name, count in shots.items():
        task.record(figures, name, count, Validation(figures, name, cases, weights[trial.query]))


def _joined(folds: tuple[Answers, ...], absent: float) -> Answers:
    """The folds' answers one after another, with all the outputs that any of them has."""
    outputs = sorted({name for each in folds for name in each.classes})
    values = np.concatenate([each.aligned(each.values, outputs, absent) for each in folds])
    called = [each.aligned(each.called, outputs) for each in folds if each.called is not None]
    sets = [each.aligned(each.sets, outputs) for each in folds if each.sets is not None]
    marks = (np.concatenate(each) if each else None for each in (called, sets))
    return Answers(outputs, values, folds[0].calibrated, *marks)


def _lacking(task: Task, name: str, predictor: Predictor) -> list[str]:
    """A note on the cohort's classes or findings that the predictor cannot answer with."""
    cohort, labels = task.cohort, task.cohort.column("label")
    if respelled(cohort, predictor.classes, {}) != labels.tolist():
        raise InputError(f'"{name}" spells its classes in another way than the others. Adapt it again with rename=.')
    if not (lacking := sorted(set(cohort.classes) - set(predictor.classes))):
        return []
    if len(lacking) == len(cohort.classes):
        raise InputError(
            f'"{name}" answers with {listed(predictor.classes)}, and the labels are {listed(lacking)}. Check them.'
        )
    count = cohort.labelling.exploded(labels).isin(lacking).sum()
    return [f'"{name}" cannot answer with {listed(lacking)}, so it misses {counted(count, "case")} of the cohort.']


def _described(predictor: Predictor, task: Task) -> Row:
    """What a report says of a predictor. `kept` names its purpose, its rule and its file."""
    about: Row = described(predictor.learner) | {"untrained": False, "examples": predictor.shots}
    about |= {"purpose": predictor.purpose, "checksum": predictor.checksum}
    summary = of_predictor(type(predictor.target), task.cohort.kind, predictor.shots, about)
    sentences = [summary["Purpose"], f"It is {about['method']}, and its examples were: {summary['Examples']}."]
    if isinstance(predictor, ProbabilityPredictor):
        about |= {
            "thresholds": predictor.thresholds(threshold=task.request.threshold),
            "assumed prevalence": predictor.prevalence,
        }
        sentences += [f'It answers "{name}" from a probability of {p:.3g}.' for name, p in about["thresholds"].items()]
        if len(set(predictor.prevalence.values())) == 1:
            sentences.append("Its probabilities assume even odds, and no real prevalence.")
    sentences.append(f"Its file's SHA-256 is {predictor.checksum}." if predictor.checksum else _NO_CHECKSUM)
    return about | {"kept": " ".join(sentences)}
