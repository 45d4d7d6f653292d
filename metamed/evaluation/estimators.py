"""scikit-learn's estimators, fitted to each support set."""

from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from metamed.evaluation.trials import Answers
from tasksets.common.errors import InputError, counted


def is_estimator(method: object) -> bool:
    return all(hasattr(method, name) for name in ("fit", "predict", "get_params"))


def fitted(estimator: Any, examples: np.ndarray, y: np.ndarray) -> Any:
    """A fitted copy. Where it has no `random_state` of its own, torch's seed settles one."""
    from sklearn.base import clone

    unset = [name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**{name: int(torch.randint(2**31, ())) for name in unset}).fit(examples, y)


def classified(estimator: Any, examples: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> Answers:
    """Scores that rank as the classifier's do, and whose highest is the class that it predicts."""
    classes, codes = np.unique(labels, return_inverse=True)
    model = fitted(estimator, examples, codes)
    if not hasattr(model, "classes_"):
        raise InputError(f"{type(estimator).__name__} is no classifier, and these labels need one. Give a classifier.")
    predicted, rows = model.predict(queries), np.arange(len(queries))
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(queries).astype(float)
    elif hasattr(model, "decision_function"):
        margins = model.decision_function(queries).astype(float)
        scores = softmax(np.c_[-margins, margins] if margins.ndim == 1 else margins, axis=1)
    else:
        scores = np.eye(len(classes))[predicted]
    # An SVM's votes can pick another class than its margins or probabilities do.
    outvoted = scores.argmax(axis=1) != predicted
    scores[rows[outvoted], predicted[outvoted]] = np.nextafter(scores[outvoted].max(axis=1), 2)
    return Answers(classes.tolist(), scores)


def failure(name: str, examples: int, error: ValueError) -> InputError:
    return InputError(f'"{name}" fails on {counted(examples, "example")}: {error} Change its settings, or the shots.')
