"""Telling when an earlier result of a suite is certain to be the one that would be computed again."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import metamed
import tasksets
from metamed.core.modules import device_of
from metamed.core.randomness import seeded
from metamed.evaluation.report.report import versions
from metamed.evaluation.suite.entrants import Entrant
from metamed.learners.saving import stored_learner
from metamed.storage.file import Stored, serialised
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of

_KNOWN_CODE = ("metamed", "tasksets", "torch", "timm", "transformers")


def certain_key(entrant: Entrant, device: str | None, cohorts: Sequence[Cohort], options: Any) -> str | None:
    """A digest of all that a result depends on; or None if it depends on a user's code, which may have changed.

    That is any learner but a built-in one that is given by name, and any setting that is not a number or text.
    `cohorts` are those to train and to test on.
    """
    try:
        asked = json.dumps([vars(entrant), options])
    except TypeError:
        return None
    learner = entrant.methods(entrant.choices()[0], device).first
    with seeded(0):
        learner.setup(cohorts[0])
    parts = [*learner.modules(), *(cohort.source for cohort in cohorts)]
    if not all(type(part).__module__.split(".")[0] in _KNOWN_CODE for part in parts):
        return None
    environment = {name: value for name, value in sorted(os.environ.items()) if name.startswith("METAMED_")}
    weights = digest_of(serialised(Stored("learner", stored_learner(learner))))
    data = [[each.source.keys(each.rows), each.table.to_csv(), each.schema, each.reading] for each in cohorts]
    return digest_of(str([asked, _own_code(), versions(), environment, device_of(learner), weights, data]))


@cache
def _own_code() -> str:
    """A digest of this library's source, since a checkout may be edited with no change of version."""
    files = sorted(file for package in (metamed, tasksets) for file in Path(package.__path__[0]).rglob("*.py"))
    return digest_of(b"".join(file.read_bytes() for file in files))
