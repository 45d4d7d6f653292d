"""Episodes in which a task is a site."""

from typing import Any

from tasksets.cohort import Cohort
from tasksets.samplers.classes import ClassEpisodes


class SiteEpisodes(ClassEpisodes):
    """A task is one site, or one value of the column `by`: a scanner, a stain, a biomarker. Classes are shared.

    By default an episode has every class that its site has enough patients of. A range of `ways` gives support sets
    that lack classes, and a range of `shots` gives skewed ones. The other options are those of `ClassEpisodes`.
    """

    default_ways = None

    def __init__(self, cohort: Cohort, *, by: str = "site", unequal: bool = True, **options: Any) -> None:
        super().__init__(cohort, within=by, unequal=unequal, **options)
