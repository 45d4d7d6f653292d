"""One learner of a suite, with its own settings and the search for the best of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from inspect import signature
from itertools import product
from typing import Any

from metamed.core.registry import LEARNERS
from metamed.evaluation.methods import Methods
from metamed.training.train import train
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown

_TRAINING = [name for name in signature(train).parameters if name not in ("data", "learner")]


@dataclass(frozen=True)
class Entrant:
    """A row of a suite's table.

    Attributes:
        learner: A name, an untrained learner, or a factory of one.
        settings: Keywords for the named learner's constructor, or for the factory.
        training: Keywords for `train`.
        search: For keywords of either sort, the values to choose from.
    """

    name: str
    learner: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    training: Mapping[str, Any] = field(default_factory=dict)
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, given: Any, training: Mapping[str, Any]) -> "Entrant":
        """The entrant for a learner, or for a dict of the attributes. Its own `training` overrides the suite's."""
        parts = {"learner": name, **given} if isinstance(given, Mapping) else {"learner": given}
        for key in parts.keys() - (keys := [each.name for each in fields(cls)[1:]]):
            raise unknown("key of a suite's learner", key, keys)
        own = cls(name, **parts)
        tables = all(isinstance(each, Mapping) for each in (own.settings, own.training, own.search))
        if not tables or not all(isinstance(each, list | tuple) and each for each in own.search.values()):
            raise InputError(f'"{name}" needs a dict as its settings, training and search, and lists within search.')
        for key in {*training, *own.training} - set(_TRAINING):
            raise unknown("keyword of train", key, _TRAINING)
        return replace(own, training={**training, **own.training})

    def choices(self) -> list[dict[str, Any]]:
        """Every combination of the values to search."""
        return [dict(zip(self.search, values, strict=True)) for values in product(*self.search.values())]

    def methods(self, choice: Mapping[str, Any], device: str | None, seeds: int = 1) -> Methods:
        """Its untrained seeds, with one of the `choices`."""
        name, training, settings = self.name, {**self.training}, {**self.settings}
        for key, value in choice.items():
            (training if key in _TRAINING else settings)[key] = value
        make: Any = LEARNERS.named(self.learner) if isinstance(self.learner, str) else self.learner
        try:
            learner = partial(make, **settings) if settings else self.learner
            methods = Methods.of({name: [learner] * seeds}, training, device, seed=0)
        except TypeError as error:
            raise InputError(
                f'"{name}" cannot be made: {error}. Settings need a name or a factory that takes them.'
            ) from error
        if methods.estimators or list(methods.learners) != [name] or methods.first.trained:
            raise InputError(
                f'A suite trains each learner itself. Give "{name}" as a name, a factory or one untrained.'
            )
        return methods


def validation_classes(common: Cohort, shots: int) -> list[str]:
    """A third of the training classes that are large enough for episodes, and at least two of each data set."""
    datasets = common.column("dataset") if common.has_column("dataset") else [""] * len(common)
    patients = common.table.assign(unit=common.units, dataset=datasets).groupby(["dataset", "label"]).unit.nunique()
    held = []
    for _, sizes in patients[patients > shots].groupby("dataset"):
        if len(sizes) >= 4:
            held += sizes.sample(max(2, len(sizes) // 3), random_state=0).index.get_level_values("label").tolist()
    if not held:
        raise InputError(
            f"A search needs 4 training classes of more than {shots} patients, to hold 2 out for validation. "
            "Use fewer shots, or leave the search out."
        )
    return held
