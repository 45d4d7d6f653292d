"""The verb `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.core import distributed
from metamed.evaluation import methods, predictors
from metamed.evaluation.guards import group_columns, measurable, refuse_seen, unaugmented
from metamed.evaluation.report.figures import Breakdowns
from metamed.evaluation.report.report import Report
from metamed.evaluation.tasks import outcomes, overlap, protocols
from metamed.evaluation.trials import Trial
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.scorers.classes import respelled
from metamed.scorers.options import by_class, shares_of
from metamed.training.validation import split_patients
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.patients import PatientEpisodes

OneLearner = Learner | str
_TITLES = {"number": "A number", "multilabel": "Findings", "mask": "Segmentation"}


@distributed.together()
def evaluate(
    data: Cohort | Episodes,
    learner: OneLearner | Sequence[OneLearner] | Mapping[str, OneLearner | Sequence[OneLearner]] | Predictor = "ridge",
    *,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    count: int | None = None,
    seed: int = 0,
    by: str | Sequence[str] = (),
    new_site: bool = False,
    keep_known: bool = False,
    transductive: bool = False,
    baselines: bool = True,
    calibration: bool = True,
    overlays: int = 0,
    threshold: Mapping[str, float] | None = None,
    prevalence: Mapping[str, float] | None = None,
    train_on: Cohort | None = None,
    training: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
) -> Report:
    """Measure learners on the same episodes, or one predictor as it is. Data that they have seen is refused.

    Args:
        data: A cohort; or episodes, whose own ways, shots, queries, count and seed then apply.
        learner: One, or a dict of them by name, where a list under a name is several seeds; or a predictor.
            An untrained one, or a name such as "ridge", is trained on `train_on` if that is given.
        ways: Classes an episode; by default 5, or as many as there are.
        shots: Examples a class; by default 1 and 5, or what fits. For other labels, examples in all.
        queries: The most queries a class in an episode; by default 15.
        count: Episodes for each number of shots, and with `new_site` for each site; by default 200, for masks 20.
        by: Columns, such as "sex", by whose values to break the accuracy down. The site is always one.
        new_site: Adapt to each site in turn. With no `train_on`, untrained learners train on the other sites.
        keep_known: Add the cohort's new classes to the learner's known ones, and score both.
        transductive: Give learners the queries as unlabelled inputs, as some papers do.
        baselines: Compare with plain methods too.
        calibration: Measure how far the probabilities can be believed. It adds five adaptations to some episodes.
        overlays: For masks, how many patients' pictures, reduced and outlined, the report's page shows.
        threshold: For a predictor: by class, the probability from which an input counts as positive.
        prevalence: Shares by class at which to give predictive values.
        train_on: The common classes, or the other sites. With `keep_known`, a quarter of its patients are tested.
        training: Keywords for `train`, such as `{"encoder": "conv4"}`. Seeds count up from `seed`.
    """
    if new_site and keep_known:
        raise InputError("new_site and keep_known are different tests. Ask for one at a time.")
    episodes = None if isinstance(data, Cohort) else unaugmented(as_episodes(data))
    given = episodes.cohort if episodes else data
    assert isinstance(given, Cohort)
    cohort = measurable(given)
    asked = {"by": by, "new_site": new_site, "keep_known": keep_known, "transductive": transductive}
    asked |= {"threshold": threshold, "prevalence": prevalence}
    if cohort.label_type != "class" and (idle := [f"{name}=" for name, value in asked.items() if value]):
        raise InputError(f'{listed(idle)} is for classes, and these labels are "{cohort.label_type}". Leave it out.')
    notes = [f"{counted(len(given) - len(cohort), 'unlabelled row')} took no part."] * (len(given) > len(cohort))
    breakdowns = Breakdowns(
        (), group_columns(cohort, by), (), by_class("prevalence", prevalence), by_class("threshold", threshold)
    )
    settings: dict[str, Any] = {"columns": dict(cohort.reading.columns), "prevalence": breakdowns.prevalence}
    if isinstance(learner, Predictor):
        return predictors.report_on(cohort, learner, breakdowns, settings, notes, overlays)
    if breakdowns.thresholds:
        raise InputError("threshold= is for a predictor. Evaluate what adapt returned, or leave it out.")
    if breakdowns.prevalence:
        shares_of(breakdowns.prevalence, cohort.classes)
    training = {name: value for name, value in (training or {}).items() if value is not None}
    if taken := {"seed", "device", "run"} & set(training):
        raise InputError(f"evaluate sets {listed(taken)} for each training itself. Leave it out of training=.")

    learners = methods.named(learner, training.pop("encoder", None), training.pop("window", None), device)
    trained = all(methods.are_trained(learners))
    if training and (trained or (train_on is None and not new_site)):
        raise InputError(
            f"Nothing is trained here, so {listed(training)} would do nothing. Name novel classes, or train_on=."
        )
    if (new_site or keep_known) and any(methods.are_trained(learners)):
        known = [name for _, each in methods.each_of(learners) for name in each.known]
        cohort = cohort.with_column("label", respelled(cohort, known, {}))
    count = (20 if cohort.label_type == "mask" else 200) if count is None else count
    draws = protocols.Draws(ways, _shots(shots), queries, count, seed, transductive, calibration)
    if episodes:
        draws = replace(
            draws, shots=[episodes.shots[1]], queries=episodes.queries, count=len(episodes), seed=episodes.seed
        )
    if keep_known and train_on is not None and not trained:
        train_on, known_patients = split_patients(train_on.labelled(), 0.25, np.random.default_rng(seed))
        cohort = cohort.followed_by(known_patients)
    # The request is checked against the data before any training.
    samplers: Any = [] if new_site else _samplers(cohort, None if keep_known else episodes, draws)
    if train_on is not None and not trained:
        refuse_seen(Fingerprints.of(train_on.labelled()), cohort, "train_on")
    for name, each in methods.each_of(learners):
        notes += refuse_seen(each.fingerprints, cohort, name)
    if train_on is not None:
        learners = methods.trained_on(learners, train_on, seed, training)

    if new_site:
        title, (trials, learners) = (
            "A new site",
            protocols.new_sites(cohort, learners, draws, train_on, training, notes),
        )
    elif keep_known:
        breakdowns = replace(breakdowns, known=methods.known_to_all(learners))
        title, trials = (
            "New classes beside known ones",
            protocols.added_classes(cohort, samplers, learners, breakdowns.known, draws),
        )
    elif cohort.label_type == "class":
        notes += methods.ready(learners, cohort, seed)
        title, trials = "New classes", protocols.new_classes(cohort, samplers, learners, draws, baselines)
    else:
        notes += methods.ready(learners, cohort, seed)
        title = "A new patient" if isinstance(samplers[0], PatientEpisodes) else _TITLES[cohort.label_type]
        trials = outcomes.trials_of(cohort, samplers, learners, baselines)

    notes += _notes_on(cohort, trials, draws)
    settings |= {"transductive": transductive, "episodes": draws.count, "seed": draws.seed}
    settings["most queries"] = samplers[0].queries if samplers else draws.queries or 15
    if cohort.label_type == "class":
        settings["classes an episode"] = max(len(cohort.take(trial.query).classes) for trial in trials[:: draws.count])
    breakdowns = replace(breakdowns, baselines=[name for name in trials[0].answers if name not in learners])
    described = {name: [methods.described(each) for each in seeds] for name, seeds in learners.items()}
    report = Report.of(title, cohort, trials, breakdowns, described, settings, list(dict.fromkeys(notes)))
    if cohort.label_type != "mask":
        return report
    first, shown = methods.each_of(learners)[0][1], trials[::-1][:overlays]
    pairs = ((adapt(cohort.take(trial.support), first), cohort.take(trial.query[:1])) for trial in shown)
    return replace(report, overlays=[overlap.overlay(query, each.predict(query)[0]) for each, query in pairs])


def _shots(shots: int | Sequence[int] | None) -> Sequence[int] | None:
    return None if shots is None else sorted(set(np.atleast_1d(shots).tolist())) or None


def _samplers(cohort: Cohort, episodes: Episodes | None, draws: protocols.Draws) -> Sequence[Episodes]:
    if cohort.label_type == "class":
        return [episodes] if episodes else draws.of_classes(cohort)
    return [episodes.over(cohort)] if episodes else draws.of_other_labels(cohort)


def _notes_on(cohort: Cohort, trials: list[Trial], draws: protocols.Draws) -> list[str]:
    notes, used = [], cohort.take(np.concatenate([trial.query for trial in trials]))
    if unused := sorted(set(cohort.classes) - set(used.classes)):
        notes.append(f"These classes were in no episode, having too few patients or by chance: {listed(unused)}.")
    if draws.transductive:
        notes.append("Transductive: learners saw the queries, so an answer may depend on the other queries.")
    return notes
