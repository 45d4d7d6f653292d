"""The verb `evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from sklearn.base import BaseEstimator

from metamed.adaptation.predictor import Predictor
from metamed.core import distributed
from metamed.evaluation import validation
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.report import Report
from metamed.evaluation.request import DRAWING, Request
from metamed.evaluation.tasks import task_for
from metamed.interop.learn2learn import as_episodes
from metamed.learners.base import Learner
from metamed.learners.choice import usual_learner
from metamed.scorers.base import loading
from metamed.scorers.options import by_class
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.samplers.base import Episodes

Method: TypeAlias = Learner | str | BaseEstimator | Callable[[], Learner]
Seeds: TypeAlias = Method | Sequence[Method]


@distributed.together()
def evaluate(
    data: Cohort | Episodes,
    learner: Seeds | Mapping[str, Seeds] | Predictor | Mapping[str, Predictor] | None = None,
    *,
    ways: int | None = None,
    shots: int | Sequence[int] | None = None,
    queries: int | None = None,
    count: int | None = None,
    folds: int | None = None,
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
    """Measure learners on the same episodes, or validate predictors as they are.

    Data that they have seen is refused, and so is an option that cannot apply.

    Args:
        data: A cohort; or episodes, whose own ways, shots, queries and count then apply.
        learner: One, or a dict of them by name, where a list under a name is several seeds.
            An untrained one, a name such as "ridge", or what a factory makes for each seed, is trained on `train_on`.
            A scikit-learn estimator is fitted to each support set, on the first learner's vectors.
            A predictor gets a validation report, and those in a dict are compared on the same patients.
        ways: Classes an episode; by default 5, or as many as there are.
        shots: Examples a class; by default 1 and 5, or what fits. For other labels, examples in all.
        queries: The most queries a class in an episode; by default 15.
        count: Episodes for each number of shots, and with `new_site` for each site; by default 200, for masks 20.
        folds: In place of episodes, cross-validate: each patient is tested once, after adapting to the other folds.
        by: Columns, such as "sex", by which to break the results down. Numbers are cut into bands.
            The site is always one.
        new_site: Adapt to each site in turn. With no `train_on`, untrained learners train on the other sites.
        keep_known: Add the cohort's new classes to the learner's known ones, and score both.
        transductive: Give learners the queries as unlabelled inputs, as some papers do.
        pool_method: How those are used, as in `adapt`. "none" leaves them to the learner, in `support.unlabelled`.
        baselines: Compare with plain methods too.
        calibration: Measure how far the probabilities can be believed. It adds five adaptations to some episodes.
        overlays: For masks, how many patients' pictures, reduced and outlined, the report's page shows.
        threshold: For predictors: by class, the probability from which it is the answer, as in `predict`.
        prevalence: The proportions of classes at which to give specificity, predictive values and calibration.
        train_on: The common classes, or the other sites. With `keep_known`, a quarter of its patients are tested.
        training: Keywords for `train`, such as `{"encoder": "conv4"}`. The encoder may be a factory, which is called
            for each seed. Seeds count up from `seed`.
    """
    data = data if isinstance(data, Cohort) else as_episodes(data).unaugmented("evaluated")
    cohort, episodes = (data, None) if isinstance(data, Cohort) else (data.cohort, data)
    request = Request(
        episodes=episodes,
        ways=ways,
        shots=None if shots is None else sorted(set(np.atleast_1d(shots).tolist())) or None,
        queries=queries,
        count=count,
        folds=folds,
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
        train_on=train_on,
        training={name: value for name, value in (training or {}).items() if value is not None},
        device=device,
    )
    if pool_method and not transductive:
        raise InputError("pool_method= is for the queries as unlabelled inputs. Add transductive=True.")
    if episodes:
        request.refuse([*DRAWING, "folds"], "The data is episodes already")
    named: Mapping[str, Any] = learner if isinstance(learner, Mapping) else {"predictor": learner}
    with loading(cohort, seed):
        if named and all(isinstance(each, Predictor) for each in named.values()):
            of_learners = "folds", "new_site", "keep_known", "transductive", "train_on", "training", "device"
            request.refuse([*DRAWING, "episodes", *of_learners], "A predictor is tested as it is, on every row")
            return validation.of_predictors(task_for(cohort, request), {str(key): each for key, each in named.items()})
        methods = Methods.of(usual_learner(cohort) if learner is None else learner, request.training, device, seed)
        request.refuse(["threshold"], "These are learners, and not predictors that adapt returned")
        if methods.training and (methods.trained or (train_on is None and not new_site)):
            raise InputError(
                f"Nothing is trained here, so {listed(methods.training)} would do nothing. "
                "Name novel classes, or train_on=."
            )
        if methods.trained and not new_site:
            request.refuse(["train_on"], "The learners are trained already")
        if folds is None:
            return task_for(cohort, request).compared(methods)
        request.refuse([*DRAWING, "new_site", "transductive"], "folds= tests every patient once, and draws no episodes")
        return validation.of_folds(task_for(cohort, request), methods, folds)
