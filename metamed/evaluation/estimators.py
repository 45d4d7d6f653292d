"""scikit-learn's estimators, fitted to each support set."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone, is_classifier

from metamed.evaluation.trials import Answers
from tasksets.common.errors import InputError


def classified(estimator: Any, examples: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> Answers:
    """A classifier's own predictions, with scores that rank the queries as it does."""
    if not is_classifier(estimator):
        raise InputError(f"{type(estimator).__name__} is no classifier, and these labels need one. Give a classifier.")
    classes, codes = np.unique(labels, return_inverse=True)
    model = clone(estimator).fit(examples, codes)
    # An SVM's votes can pick another class than its margins or probabilities do.
    scores = called = model.predict(queries)[:, None] == np.arange(len(classes))
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(queries)
    elif hasattr(model, "decision_function"):
        margins = model.decision_function(queries).astype(float)
        scores = softmax(np.c_[-margins, margins] if margins.ndim == 1 else margins, axis=1)
    return Answers(classes.tolist(), scores.astype(float), called=called)
