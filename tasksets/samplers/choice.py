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

SAMPLERS = ClassEpisodes, OrganEpisodes, PatientEpisodes, SampleEpisodes


def usual_within(cohort: Cohort) -> str | None:
    """The column of data sets, if `Cohort.combine` made the cohort. Classes of different sets are too easy to tell."""
    if not cohort.has_column("dataset"):
        return None
    marks = cohort.labelling.exploded(cohort.column("label")).str.replace("/.*", "", regex=True)
    return "dataset" if len(marks) and marks.eq(cohort.column("dataset")[marks.index]).all() else None


def usual_episodes(cohort: Cohort, options: Mapping[str, Any], sampler: Any = None) -> Episodes:
    """Options that are None are left at their defaults."""
    options = {"within": usual_within(cohort), **options}
    sampler = sampler or next(each for each in SAMPLERS if each.suits(cohort))
    given, allowed = {name: each for name, each in options.items() if each is not None}, signature(sampler).parameters
    for name in set(given) - set(allowed):
        raise unknown(f"option of {sampler.__name__}", name, list(allowed)[1:])
    return sampler(cohort, **given)
