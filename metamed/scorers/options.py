"""What a user may ask of `adapt`, in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tasksets.common.errors import InputError, unknown

Prevalence = Mapping[str, float] | Literal["estimate"] | None


@dataclass(frozen=True)
class AdaptOptions:
    """What `adapt` was asked, or decided, and `update` keeps to."""

    kind: str
    keep_known: bool
    rename: Mapping[str, str] = field(default_factory=dict)
    prevalence: Prevalence = None
    seed: int = 0
    pool_method: str | None = None


def by_class(option: str, given: Any) -> dict[str, float]:
    """From any mapping, such as a Series, whose keys may be an array's integer labels."""
    try:
        return {} if given is None else {str(name): float(value) for name, value in given.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f'Give {option} as a number for each class, such as {{"melanoma": 0.02}}.') from error


def as_prevalence(given: Any) -> Prevalence:
    return "estimate" if isinstance(given, str) and given == "estimate" else by_class("prevalence", given) or None


def shares_of(given: Mapping[str, float], classes: Sequence[str], exclusive: bool = True) -> dict[str, float]:
    """A share for every class. Those not `given` divide what is left equally; a finding is as often there as not."""
    for name in set(given) - set(classes):
        raise unknown("class", name, classes)
    if not exclusive and all(0 < share < 1 for share in given.values()):
        return {name: given.get(name, 0.5) for name in classes}
    rest, left = len(classes) - len(given), 1 - sum(given.values())
    if not all(0 < share < 1 for share in given.values()) or (left <= 0 if rest else abs(left) > 0.02):
        raise InputError(f"The prevalences {dict(given)} must each lie between 0 and 1, and sum to 1 over all classes.")
    total = 1 if rest else 1 - left
    return {name: given[name] / total if name in given else left / rest for name in classes}
