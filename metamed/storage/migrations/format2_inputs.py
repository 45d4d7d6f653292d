"""The metadata of the encoders of bags and terms loses two keys of format 1, which the schema has replaced."""

from typing import Any

_METADATA = "learner.encoder._extra_state"


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    if "column" not in values.get(_METADATA, {}):
        return values
    return values | {
        _METADATA: {key: value for key, value in values[_METADATA].items() if key not in ("column", "kind")}
    }
