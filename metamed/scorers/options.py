"""What a user may ask of `adapt`, in one form, and the checks of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import torch

from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown

ByClass = Mapping[str, float]  # A number for each of some classes or findings.
Naming = Mapping[str, str]  # From one name to another.
Device = str | torch.device | None
Prevalence = ByClass | Literal["estimate"] | None


@dataclass(frozen=True)
class AdaptOptions:
    """What `adapt` and `calibrated` were asked, or decided, and `update` keeps to."""

    keep_known: bool = False
    rename: Naming = field(default_factory=dict)
    prevalence: Prevalence = None
    seed: int = 0
    pool_method: str | None = None
    new_classes: Sequence[str] = ()
    label_name: str = ""
    disease_ids: Naming = field(default_factory=dict)
    organs: Naming = field(default_factory=dict)
    sensitivity: ByClass | None = None
    threshold: ByClass | None = None
    validation_patients: int = 0

    def known_to(self, learner: Learner) -> list[str]:
        """The training classes that the predictor answers with."""
        return learner.known if self.keep_known else []


def by_class(option: str, given: Any) -> dict[str, float]:
    """From any mapping, such as a Series, whose keys may be an array's integer labels."""
    try:
        return {} if given is None else {str(name): float(value) for name, value in given.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f'Give {option} as a number for each class, such as {{"melanoma": 0.02}}.') from error


def as_prevalence(given: Any) -> Prevalence:
    return "estimate" if isinstance(given, str) and given == "estimate" else by_class("prevalence", given) or None


def as_renaming(given: Mapping[Any, Any] | None, support: Cohort) -> dict[str, str]:
    rename = {str(old): str(new) for old, new in (given or {}).items()}
    refuse_unknown("class in the support set", rename, support.classes)
    return rename


def refuse_unknown(what: str, given: Iterable[str], choices: Collection[str]) -> None:
    """Refuse the first of the names `given` that is not among the `choices`."""
    if others := set(given).difference(choices):
        raise unknown(what, min(others), choices)


def check_proportions(option: str, given: ByClass, classes: Collection[str]) -> None:
    """Each number must be of one of these classes, and lie between 0 and 1. Only a threshold may be 1."""
    refuse_unknown("class", given, classes)
    for name, value in given.items():
        if not (0 < value < 1 or (option, value) == ("threshold", 1)):
            raise InputError(f'The {option} of "{name}" is {value:g}. It must lie between 0 and 1.')


def every_prevalence(given: ByClass, classes: Collection[str]) -> dict[str, float]:
    """A prevalence for every class. Those not `given` divide what is left equally."""
    check_proportions("prevalence", given, classes)
    rest = len(classes) - len(given)
    left = 1 - sum(given.values())
    if left <= 0 if rest else abs(left) > 0.02:
        raise InputError(f"The prevalences {dict(given)} must sum to 1 over all classes.")
    total = 1 if rest else 1 - left
    return {name: given[name] / total if name in given else left / rest for name in classes}


def check_cohort(name: str, given: object) -> None:
    if not isinstance(given, Cohort):
        raise InputError(
            f"Give {name} as a Cohort, not as a {type(given).__name__}. "
            "Make one with Cohort.read or Cohort.from_arrays."
        )


def check_count(option: str, given: object) -> None:
    if not isinstance(given, Integral) or int(given) < 1:
        raise InputError(f"{option}={given} must be a whole number, at least 1.")


def refuse_options(label_type: str, **options: object) -> None:
    """Refuse any of these options that was given, as being for another type of label."""
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise InputError(f'{given[0]}= is not for labels of the type "{label_type}". Leave it out.')
