"""The episodes that suit a cohort's labels."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from tasksets.cohort import Cohort
from tasksets.common.errors import unknown
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes
from tasksets.samplers.organs import OrganEpisodes
from tasksets.samplers.patients import PatientEpisodes
from tasksets.samplers.samples import SampleEpisodes

_SAMPLERS = ClassEpisodes, OrganEpisodes, PatientEpisodes, SampleEpisodes


def usual_episodes(cohort: Cohort, options: Mapping[str, Any]) -> Episodes:
    """Options that are None are left at their defaults."""
    sampler: Any = next(each for each in _SAMPLERS if each.suits(cohort))
    given, allowed = {name: each for name, each in options.items() if each is not None}, signature(sampler).parameters
    for name in set(given) - set(allowed):
        raise unknown(f"option of {sampler.__name__}", name, list(allowed)[1:])
    return sampler(cohort, **given)
