"""Format 3 uses the field's words in a learner's record."""

from typing import Any

_RECORD = "learner.record._extra_state"
_RENAMED = {"trust": "site_settings", "taught": "outputs"}


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    if kind == "encoder":
        return values
    return values | {_RECORD: {_RENAMED.get(key, key): value for key, value in values[_RECORD].items()}}
