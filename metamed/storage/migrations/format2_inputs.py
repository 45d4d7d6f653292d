"""The encoders of terms and bags: "places" become "indices", and two keys go that the schema has replaced."""

from typing import Any

_METADATA = "learner.encoder._extra_state"


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    found = values.get(_METADATA, {})
    if not found.keys() & {"places", "column"}:
        return values
    kept = {"indices" if key == "places" else key: found[key] for key in found.keys() - {"column", "kind"}}
    return values | {_METADATA: kept}
