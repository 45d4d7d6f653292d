"""The verb `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from metamed.adaptation.predictor import Predictor
from metamed.core import distributed
from metamed.evaluation import predictors
from metamed.evaluation.guards import refuse_seen
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.report import Report
from metamed.evaluation.request import Request
from metamed.evaluation.tasks import Task, task_for
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import usual_learner
from metamed.scorers.options import by_class
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    Seeds: TypeAlias = Learner | str | BaseEstimator | Sequence[Learner | str | BaseEstimator]


@distributed.together()
def evaluate(
    data: Cohort | Episodes,
    learner: "Seeds | Mapping[str, Seeds] | Predictor | None" = None,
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
    pool_method: str | None = None,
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
        data: A cohort; or episodes, whose own ways, shots, queries and count then apply.
        learner: One, or a dict of them by name, where a list under a name is several seeds; or a predictor.
            An untrained one, or a name such as "ridge", is trained on `train_on` if that is given.
            A scikit-learn estimator is fitted to each support set, on the first learner's vectors.
        ways: Classes an episode; by default 5, or as many as there are.
        shots: Examples a class; by default 1 and 5, or what fits. For other labels, examples in all.
        queries: The most queries a class in an episode; by default 15.
        count: Episodes for each number of shots, and with `new_site` for each site; by default 200, for masks 20.
        by: Columns, such as "sex", by whose values to break the accuracy down. The site is always one.
        new_site: Adapt to each site in turn. With no `train_on`, untrained learners train on the other sites.
        keep_known: Add the cohort's new classes to the learner's known ones, and score both.
        transductive: Give learners the queries as unlabelled inputs, as some papers do.
        pool_method: How those are used, as in `adapt`. "none" leaves them to the learner, in `support.unlabelled`.
        baselines: Compare with plain methods too.
        calibration: Measure how far the probabilities can be believed. It adds five adaptations to some episodes.
        overlays: For masks, how many patients' pictures, reduced and outlined, the report's page shows.
        threshold: For a predictor: by class, the probability from which an input counts as positive.
        prevalence: Shares by class at which to give predictive values.
        train_on: The common classes, or the other sites. With `keep_known`, a quarter of its patients are tested.
        training: Keywords for `train`, such as `{"encoder": "conv4"}`. Seeds count up from `seed`.
    """
    if pool_method and not transductive:
        raise InputError("pool_method= is for the queries as unlabelled inputs. Add transductive=True.")
    data = data if isinstance(data, Cohort) else as_episodes(data).unaugmented("evaluated")
    cohort, episodes = (data, None) if isinstance(data, Cohort) else (data.cohort, data)
    request = Request(
        episodes=episodes,
        ways=ways,
        shots=None if shots is None else sorted(set(np.atleast_1d(shots).tolist())) or None,
        queries=queries,
        count=count,
        seed=seed,
        by=by,
        new_site=new_site,
        keep_known=keep_known,
        transductive=transductive,
        pool_method=pool_method,
        baselines=baselines,
        calibration=calibration,
        overlays=overlays,
        threshold=by_class("threshold", threshold),
        prevalence=by_class("prevalence", prevalence),
    )
    task = task_for(cohort, request)
    if isinstance(learner, Predictor):
        return predictors.report_on(task, learner)
    learner = usual_learner(cohort) if learner is None else learner
    return _compare(task, Methods.of(learner, training, device, seed), train_on)


def _compare(task: Task, methods: Methods, train_on: Cohort | None) -> Report:
    if task.request.threshold:
        raise InputError("threshold= is for a predictor. Evaluate what adapt returned, or leave it out.")
    if methods.training and (methods.trained or (train_on is None and not task.request.new_site)):
        raise InputError(
            f"Nothing is trained here, so {listed(methods.training)} would do nothing. "
            "Name novel classes, or train_on=."
        )
    train_on = task.plan(methods, train_on)
    for name, learner in methods.each:
        task.notes += refuse_seen(learner.fingerprints, task.cohort, name)
    if train_on is not None and not methods.trained:
        refuse_seen(Fingerprints.of(train_on.labelled()), task.cohort, "train_on")
        methods = methods.trained_on(train_on, task.request.seed)
    return task.compared(*task.run(methods, train_on))
