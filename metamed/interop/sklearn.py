"""`adapt` as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from metamed.adaptation.adapt import adapt
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.reading.inputs import read_inputs


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """`fit` adapts to its examples. `X` is an array, a DataFrame of features, or paths of pictures.

    The classes are those of `y` alone, as scikit-learn expects. Use a group-aware splitter, such as `GroupKFold`,
    where a patient has several rows.

    Args:
        learner: From `train` or `load`; or a name, for an untrained one.
    """

    def __init__(self, learner: Learner | str = "ridge") -> None:
        self.learner = learner

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.learner)  # `adapt` leaves the learner as it is, so clones may share it.

    def fit(self, X: Any, y: Any, patients: Any = None) -> Self:
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        described = Cohort.from_arrays(np.arange(len(X)), numbers, patients=patients)
        self.predictor_ = adapt(Cohort(described.table, _inputs(X).source), self.learner, keep_known=False)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        return self.predictor_.predict_proba(X)[:, np.argsort(np.array(self.predictor_.classes, int))]

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        return self.classes_[np.array(self.predictor_.predict(X), int)]


def _inputs(X: Any) -> Cohort:
    if isinstance(X, pd.DataFrame):
        return Cohort.read(X, features=list(map(str, X.columns)))
    return read_inputs(X, kind="array")
