"""Putting learners to the test on numbers, findings and masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.evaluation.methods import Learners, each_of
from metamed.evaluation.tasks import baselines, overlap
from metamed.evaluation.trials import Answers, Trial, answered
from tasksets.cohort import Cohort
from tasksets.labels.findings import NO_FINDING, multi_hot
from tasksets.samplers.base import Episodes
from tasksets.samplers.organs import OrganEpisodes

COVERAGE = 0.9


def trials_of(cohort: Cohort, samplers: list[Episodes], learners: Learners, plain: bool) -> list[Trial]:
    """`cohort` is the samplers' own."""

    def sides(episodes: Episodes, index: int) -> Any:
        return (
            episodes.choose(index) if isinstance(episodes, OrganEpisodes) else (side.rows for side in episodes[index])
        )

    def ask(trial: Trial) -> Iterator[tuple[str, Answers]]:
        support, queries = _posed(cohort.take(trial.support)), cohort.take(trial.query)
        predictors = [
            (name, adapt(support, learner, keep_known=bool(learner.known) and not learner.target.exclusive))
            for name, learner in each_of(learners)
        ]
        first = predictors[0][1]
        outputs = first.classes if cohort.label_type == "mask" else list(support.classes)
        for name, predictor in predictors:
            yield name, answers_of(predictor, queries, outputs)
        if plain:
            yield from _baselines(first, support, queries)

    trials = [Trial(each.shots[1], *sides(each, index)) for each in samplers for index in range(len(each))]
    return answered(trials, ask)


def answers_of(predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers:
    """`outputs` are the findings or mask values to measure."""
    if predictor.label_type == "mask":
        return overlap.measured(
            queries, (predictor.predict(queries.take([row]))[0] for row in range(len(queries))), outputs
        )
    scores = predictor.scores(queries).double()
    if predictor.label_type == "number":
        return Answers(
            predictor.classes, scores.numpy() + np.array([0, -(margin := predictor.margin(COVERAGE)), margin])
        )
    return Answers(outputs, predictor.chances(scores).numpy()[:, [predictor.classes.index(name) for name in outputs]])


def _posed(support: Cohort) -> Cohort:
    """Without the findings that every example has, which cannot be learned."""
    if support.label_type != "multilabel":
        return support
    y = multi_hot(support.column("label"), support.classes)
    return support.with_column(
        "label", ["|".join(np.compress(row, support.classes)) or NO_FINDING for row in y * ~y.all(axis=0)]
    )


def _baselines(first: Predictor, support: Cohort, queries: Cohort) -> Iterator[tuple[str, Answers]]:
    learner, labels = first.learner, support.column("label")
    if support.label_type == "mask":
        yield baselines.COPIED, overlap.measured(queries, overlap.copied(support, queries), first.classes)
    elif support.label_type == "number":
        yield baselines.MEAN, Answers(first.classes, np.full((len(queries), 1), labels.astype(float).mean()))
        if learner.known:
            yield (
                baselines.UNADAPTED,
                Answers(first.classes, adapt(support.take([]), learner).predict(queries)[:, None]),
            )
    else:
        examples, asked = (
            baselines.plain_features(learner, learner.encoder.prepare(each)) for each in (support, queries)
        )
        findings = list(support.classes)
        yield baselines.LOGISTIC, baselines.findings_answers(examples, multi_hot(labels, findings), findings, asked)
