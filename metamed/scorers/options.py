"""What a user may ask of `adapt`, in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown

Prevalence = Mapping[str, float] | Literal["estimate"] | None


@dataclass(frozen=True)
class AdaptOptions:
    """What `adapt` and `calibrated` were asked, or decided, and `update` keeps to."""

    keep_known: bool = False
    rename: Mapping[str, str] = field(default_factory=dict)
    prevalence: Prevalence = None
    seed: int = 0
    pool_method: str | None = None
    new_classes: Sequence[str] = ()
    label_name: str = ""
    disease_ids: Mapping[str, str] = field(default_factory=dict)
    organs: Mapping[str, str] = field(default_factory=dict)
    sensitivity: Mapping[str, float] | None = None
    threshold: Mapping[str, float] | None = None
    validation_patients: int = 0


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
    for name in set(rename) - set(support.classes) if rename else ():
        raise unknown("class in the support set", name, support.classes)
    return rename


def refuse_options(label_type: str, **options: object) -> None:
    """Refuse any of these options that was given, as being for another type of label."""
    if given := [name for name, value in options.items() if value is not None and value is not False]:
        raise InputError(f'{given[0]}= is not for labels of the type "{label_type}". Leave it out.')
