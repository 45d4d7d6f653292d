"""`adapt` as a scikit-learn classifier."""

import copy
import os
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from metamed.adaptation.adapt import adapt
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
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
        # `adapt` leaves the learner as it is, so clones share it. All else, such as requests for metadata, is as usual.
        return BaseEstimator.__sklearn_clone__(copy.copy(self).set_params(learner="")).set_params(learner=self.learner)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any, patients: Any = None) -> Self:
        y = column_or_1d(validate_data(self, y=y), warn=True)
        check_classification_targets(y)
        inputs = self._inputs(X, reset=True)
        check_consistent_length(inputs.table, y, patients)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f'y has one class, "{y[0]}". Add examples of another.')
        described = Cohort.from_arrays(np.arange(len(y)), numbers, patients=patients)
        self.predictor_ = adapt(Cohort(described.table, inputs.source), self.learner, keep_known=False)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        order = np.argsort(np.array(self.predictor_.classes, int))
        return self.predictor_.predict_proba(self._inputs(X, reset=False))[:, order]

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _inputs(self, X: Any, reset: bool) -> Any:
        """A cohort for `fit`, and afterwards what the predictor reads as it read the examples."""
        if _are_paths(X):
            return read_inputs(list(X))
        named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        as_table = named if reset else hasattr(self, "feature_names_in_")
        X = validate_data(self, X, reset=reset, skip_check_array=as_table, allow_nd=True, ensure_all_finite="allow-nan")
        if not as_table:
            return Cohort.from_arrays(X)
        frame = pd.DataFrame(X).set_axis(self.feature_names_in_, axis=1)
        return Cohort.read(frame, features=list(frame.columns)) if reset else frame


def _are_paths(X: Any) -> bool:
    flat = isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1)
    return flat and len(X) > 0 and all(isinstance(each, str | os.PathLike) for each in X)
