"""Steps from one format's values to the next's.

`format<N>.migrate(kind, values)` changes the values of a file of format N, in place, into those of format N + 1. `kind`
is "learner", "predictor" or "encoder", and `values` holds the file's tensors and JSON under one set of names. A step
imports nothing else of metamed's, since that will change. `retired/` has the classes that only older files name.
"""

from typing import Any

from metamed.storage.migrations import format1, format2

MODELS = ("learner", "predictor", "encoder")


def migrate(version: int, kind: str, values: dict[str, Any]) -> None:
    """Bring the values of a file of format `version` into today's format."""
    if kind in MODELS:
        for step in (format1.migrate, format2.migrate)[version - 1 :]:
            step(kind, values)
