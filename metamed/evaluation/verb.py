"""The verb `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from metamed import storage
from metamed.adaptation.choices import by_class, shares_of
from metamed.adaptation.classes import spelled_as
from metamed.adaptation.predictor import Predictor
from metamed.encoders.choice import EncoderLike
from metamed.evaluation import baselines as plain
from metamed.evaluation import protocols
from metamed.evaluation.figures import Questions
from metamed.evaluation.guards import group_columns, measurable, refuse_seen, unaugmented
from metamed.evaluation.report import Report
from metamed.evaluation.trials import Trial
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.modules import device_of, seeded
from metamed.training.validation import split_patients
from metamed.training.verb import kept_step, train
from tasksets.cohort import Cohort
from tasksets.errors import InputError, counted, listed, unknown
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.classes import ClassEpisodes

OneLearner = Learner | str
Learners = dict[str, list[Learner]]


def evaluate(
    data: Cohort | ClassEpisodes,
    learner: OneLearner | Sequence[OneLearner] | Mapping[str, OneLearner | Sequence[OneLearner]] | Predictor = "ridge",
    *,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int = 15,
    count: int = 200,
    seed: int = 0,
    by: str | Sequence[str] = (),
    new_site: bool = False,
    keep_known: bool = False,
    transductive: bool = False,
    baselines: bool = True,
    calibration: bool = True,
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
        shots: Examples a class; by default 1 and 5, or what fits.
        queries: The most queries a class in an episode.
        count: Episodes for each number of shots, and with `new_site` for each site.
        by: Columns, such as "sex", by whose values to break the accuracy down. The site is always one.
        new_site: Adapt to each site in turn. With no `train_on`, untrained learners train on the other sites.
        keep_known: Add the cohort's new classes to the learner's known ones, and score both.
        transductive: Give learners the queries as unlabelled inputs, as some papers do.
        baselines: Compare with plain methods too.
        calibration: Measure how far the probabilities can be believed. It adds five adaptations to some episodes.
        threshold: For a predictor: by class, the probability from which an input counts as positive.
        prevalence: Shares by class at which to give predictive values.
        train_on: The common classes, or the other sites. With `keep_known`, a quarter of its patients are tested.
        training: Keywords for `train`, such as `{"encoder": "conv4"}`. Seeds count up from `seed`.
    """
    if new_site and keep_known:
        raise InputError("new_site and keep_known are different tests. Ask for one at a time.")
    episodes = None if isinstance(data, Cohort) else as_episodes(data)
    given = episodes.cohort if episodes else data
    assert isinstance(given, Cohort)
    cohort = measurable(given)
    notes = [f"{counted(len(given) - len(cohort), 'unlabelled row')} took no part."] * (len(given) > len(cohort))
    questions = Questions(
        (), group_columns(cohort, by), (), by_class("prevalence", prevalence), by_class("threshold", threshold)
    )
    settings: dict[str, Any] = {"columns": dict(cohort.reading.columns), "prevalence": questions.prevalence}
    if isinstance(learner, Predictor):
        return _of_predictor(cohort, learner, questions, settings, notes)
    if questions.thresholds:
        raise InputError("threshold= is for a predictor. Evaluate what adapt returned, or leave it out.")
    shares_of(questions.prevalence, cohort.classes)
    training = {name: value for name, value in (training or {}).items() if value is not None}
    if taken := {"seed", "device", "run"} & set(training):
        raise InputError(f"evaluate sets {listed(taken)} for each training itself. Leave it out of training=.")

    learners = _named(learner, training.pop("encoder", None), training.pop("window", None), device)
    trained = all(_are_trained(learners))
    if training and (trained or (train_on is None and not new_site)):
        raise InputError(
            f"Nothing is trained here, so {listed(training)} would do nothing. Name novel classes, or train_on=."
        )
    if (new_site or keep_known) and any(_are_trained(learners)):
        known = [name for seeds in learners.values() for each in seeds for name in each.prior.classes]
        cohort = cohort.with_column("label", spelled_as(cohort.column("label").tolist(), known, {}))
    draws = protocols.Draws(ways, _shots(shots), queries, count, seed, transductive, calibration)
    if episodes:
        draws = replace(
            draws, shots=[episodes.shots[1]], queries=episodes.queries, count=len(episodes), seed=episodes.seed
        )
    if keep_known and train_on is not None and not trained:
        train_on, known_patients = split_patients(train_on.labelled(), 0.25, np.random.default_rng(seed))
        cohort = cohort.followed_by(known_patients)
    # The request is checked against the data before any training.
    samplers = [] if new_site else [unaugmented(episodes)] if episodes and not keep_known else draws.of_classes(cohort)
    if train_on is not None and not trained:
        refuse_seen(Fingerprints.of(train_on.labelled()), cohort, "train_on")
    for name, seeds in learners.items():
        for each in seeds:
            notes += refuse_seen(each.fingerprints, cohort, name)
    if train_on is not None:
        learners = _trained(learners, train_on, seed, training)

    if new_site:
        title, (trials, learners) = "A new site", _at_new_sites(cohort, learners, draws, train_on, training, notes)
    elif keep_known:
        known = _known_to_all(learners)
        trials = list(protocols.added_classes(cohort, samplers, learners, known, draws))
        title, questions = "New classes beside known ones", replace(questions, known=known)
    else:
        notes += _ready(learners, cohort, seed)
        title, trials = "New classes", list(protocols.new_classes(cohort, samplers, learners, draws, baselines))

    used = set(cohort.take(np.concatenate([trial.query for trial in trials])).classes)
    if unused := sorted(set(cohort.classes) - used):
        notes.append(f"These classes were in no episode, having too few patients or by chance: {listed(unused)}.")
    if transductive:
        notes.append("Transductive: learners saw the queries, so an answer may depend on the other queries.")
    settings |= {
        "transductive": transductive,
        "episodes": draws.count,
        "most queries a class": draws.queries,
        "seed": draws.seed,
    }
    settings["classes an episode"] = max(len(set(cohort.take(trial.query).classes)) for trial in trials[:: draws.count])
    questions = replace(questions, baselines=[name for name in trials[0].answers if name not in learners])
    described = {name: [_described(each) for each in seeds] for name, seeds in learners.items()}
    return Report.of(title, cohort, trials, questions, described, settings, list(dict.fromkeys(notes)))


def _shots(shots: int | Sequence[int] | None) -> Sequence[int] | None:
    return None if shots is None else sorted(set(np.atleast_1d(shots).tolist())) or None


def _named(learner: Any, encoder: EncoderLike, window: str | None, device: str | torch.device | None) -> Learners:
    if not isinstance(learner, Mapping):
        listing = learner if isinstance(learner, list | tuple) else [learner]
        learner = {}
        for each in listing:
            learner.setdefault(getattr(each, "name", str(each)), []).append(each)

    def fresh(each: OneLearner) -> Learner:
        settled = isinstance(each, Learner) and each.width
        return fresh_learner(each, *((None, None) if settled else (encoder, window)), device).eval()

    learners = {
        str(name): [fresh(each) for each in (seeds if isinstance(seeds, list | tuple) else [seeds])]
        for name, seeds in learner.items()
    }
    if not learners or not all(learners.values()):
        raise InputError("There is no learner to evaluate. Give at least one.")
    if taken := set(learners) & {plain.NEAREST, plain.LOGISTIC, plain.SITE, plain.UNADAPTED, plain.ALONE, plain.POOLED}:
        raise InputError(f"{listed(taken)} is the name of a baseline. Call the learner something else.")
    return learners


def _ready(learners: Learners, cohort: Cohort, seed: int) -> list[str]:
    """Set up untrained learners once, and encode the cohort, so that bad inputs are named before any episode."""
    notes = []
    for name, seeds in learners.items():
        for learner in seeds:
            if learner.prior.named and (met := sorted(set(learner.prior.classes) & set(cohort.classes))):
                notes.append(f'"{name}" met these classes in training: {listed(met)}.')
            # An untrained table encoder takes its statistics from each support set.
            if learner.width or learner.settle_encoder(cohort).name != "table":
                with seeded(seed):
                    learner.setup(cohort)
                learner.encoder.preload(cohort)
    return notes


def _are_trained(learners: Learners) -> list[bool]:
    return [each.trained for seeds in learners.values() for each in seeds]


def _known_to_all(learners: Learners) -> list[str]:
    return sorted(set.intersection(*(set(each.prior.classes) for seeds in learners.values() for each in seeds)))


def _trained(learners: Learners, cohort: Cohort, seed: int, training: dict[str, Any]) -> Learners:
    return {
        name: [
            each if each.trained else train(cohort, each, seed=seed + n, device=device_of(each), **training)
            for n, each in enumerate(seeds)
        ]
        for name, seeds in learners.items()
    }


def _at_new_sites(
    cohort: Cohort,
    learners: Learners,
    draws: protocols.Draws,
    trained_on: Cohort | None,
    training: dict[str, Any],
    notes: list[str],
) -> tuple[list[Trial], Learners]:
    """The trials, and every learner that took part in them."""
    trained, sites = all(_are_trained(learners)), sorted(cohort.column("site").dropna().unique())
    if trained != any(_are_trained(learners)) or len(sites) < (1 if trained else 2):
        raise InputError(
            "new_site needs untrained learners and a cohort of 2 or more sites, or trained learners and a site that "
            "is new to them. Name the site column with site=, and give learners of one kind."
        )
    plans = {}
    for site in sites:
        rest, here = cohort.split(sites=[site])
        known = _known_to_all(learners) if trained else rest.classes
        if samplers := draws.of_site(here.take(here.column("label").isin(known))):
            plans[site] = rest, samplers
        else:
            notes.append(f'Site "{site}" was not tested: it lacks two known classes with enough patients.')
    if not plans:
        raise InputError("No site has two known classes with enough patients for these shots. Use fewer shots.")
    trials: list[Trial] = []
    used: Learners = {name: [] for name in learners}
    for site, (rest, samplers) in plans.items():
        ready = _trained(learners, rest, draws.seed, training)
        trials += protocols.new_site(cohort, site, samplers, ready, trained_on if trained else rest, draws)
        used = {name: used[name] + ready[name] for name in learners}
    return trials, learners if trained else used


def _of_predictor(
    cohort: Cohort, predictor: Predictor, questions: Questions, settings: dict[str, Any], notes: list[str]
) -> Report:
    labels = spelled_as(cohort.column("label").tolist(), predictor.classes, predictor.choices.rename)
    for name in {*labels, *questions.thresholds} - set(predictor.classes):
        raise unknown("class of the predictor", name, predictor.classes)
    if not all(0 <= threshold <= 1 for threshold in questions.thresholds.values()):
        raise InputError("A threshold is a probability. Give one from 0 to 1.")
    shares_of(questions.prevalence, predictor.classes)
    notes += refuse_seen(predictor.fingerprints, cohort, "predictor")
    cohort, described = cohort.with_column("label", labels), {"predictor": [_described(predictor.learner)]}
    settings |= {
        "threshold": questions.thresholds,
        "assumed prevalence": predictor.prevalence,
        "examples": predictor.shots,
    }
    return Report.of(
        "One predictor", cohort, [protocols.as_it_is(cohort, predictor)], questions, described, settings, notes
    )


def _described(learner: Learner) -> dict[str, Any]:
    training = learner.record.facts.get("training")
    parts = {"method": learner.name, "settings": storage.describe(learner.settings)["mapping"]}
    kept = {key: value for key, value in (training or {}).items() if key != "run"}
    return parts | {"encoder": storage.describe(learner.encoder), "training": kept, "kept": kept_step(training)}
