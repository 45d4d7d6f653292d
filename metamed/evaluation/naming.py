"""Which of the methods that were given are seeds of one another, and what each row of a report is called."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator
from torch import nn

from metamed import storage
from metamed.core.randomness import seeded
from metamed.core.registry import LEARNERS
from metamed.evaluation.baselines import LOGISTIC, NAMES
from metamed.learners.base import Learner
from tasksets.common.errors import InputError, listed

_TRAINING = ("steps", "batch", "lr", "optimizer", "schedule", "precision", "auxiliary")
_LONGEST_VALUE = 24  # In a name. Longer values, such as networks, are numbered.


def by_name(given: Any, seed: int) -> dict[str, list[Any]]:
    """The learners and estimators of each row of a report. Those of one row differ in their seeds alone.

    Those that share a name but not their settings get a row each, such as "maml (inner_lr=0.1)".
    """
    named: dict[str, list[Any]] = {}
    for key, seeds in given.items() if isinstance(given, Mapping) else [(None, given)]:
        for number, each in enumerate(seeds if isinstance(seeds, list | tuple) else [seeds]):
            method = LEARNERS.named(each)() if isinstance(each, str) else made(each, seed + number)
            if not isinstance(method, Learner | BaseEstimator):
                raise InputError(
                    f'{method!r} is not a learner. Give a name such as "ridge", what train or load returned, or a '
                    "scikit-learn estimator. Predictors are compared with predictors alone."
                )
            own = method.name if isinstance(method, Learner) else type(method).__name__
            named.setdefault(own if key is None else str(key), []).append(method)
    if not named:
        raise InputError("There is no learner to evaluate. Give at least one.")
    if taken := [name for name in named if name in NAMES or name.startswith(LOGISTIC)]:
        raise InputError(f"{listed(taken)} is the name of a baseline. Call the learner something else.")
    rows: dict[str, list[Any]] = {}
    for name, methods in named.items():
        for method, differences in zip(methods, _differences(methods), strict=True):
            rows.setdefault(f"{name} ({differences})" if differences else name, []).append(method)
    return rows


def made(given: Any, seed: int) -> Any:
    """What a factory, such as `lambda: ProtoNet(network())`, makes under the seed. Anything else is left as it is."""
    if not callable(given) or isinstance(given, nn.Module):
        return given
    with seeded(seed):
        return given()


def _differences(methods: list[Any]) -> list[str]:
    """For each method, its values of the settings that not all of them share, such as "inner_lr=0.1"."""
    table = pd.DataFrame([{key: str(value) for key, value in _settings(each).items()} for each in methods])
    table = table.drop(columns=table.columns[table.columns.str.endswith(("seed", "random_state"))])
    varying = table.loc[:, table.nunique() > 1]
    for key, values in varying.items():
        if values.str.len().max() > _LONGEST_VALUE:
            varying[key] = [f"no. {number + 1}" for number in pd.factorize(values)[0]]
    return [", ".join(f"{key}={value}" for key, value in row.dropna().items()) for _, row in varying.iterrows()]


def _settings(method: Any) -> dict[str, Any]:
    if isinstance(method, BaseEstimator):
        parts = {key: re.sub(r",?\s*random_state=\d+", "", str(each)) for key, each in method.get_params(False).items()}
        return {"method": type(method).__name__} | parts
    training = method.record.metadata.training
    layers = [(type(part).__name__, part.extra_repr()) for part in method.encoder.modules()]
    return (
        {"method": method.name, "encoder": [storage.describe(method.encoder), layers]}
        | storage.describe(method.settings)["mapping"]
        | {key: training.get(key) for key in _TRAINING}
        | training.get("episodes", {})
    )
