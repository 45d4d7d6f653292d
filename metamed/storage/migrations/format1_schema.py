"""Format 2 saves the inputs' schema with the encoder. In format 1 it followed from the encoder's name and facts."""

from typing import Any

_ENCODER = "learner.encoder."


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    if kind == "encoder":
        return values
    # Only a predictor's file says which kind its examples were of.
    schema = _schema(values["tree"]["settings"]["encoder"], values, _ENCODER, values.get("choices", {}).get("kind"))
    return values | {_ENCODER + "schema": schema}


def _schema(tree: dict[str, Any], values: dict[str, Any], prefix: str, kind: str | None) -> dict[str, Any]:
    name, settings = tree.get("encoder", ""), tree.get("settings", {})
    facts = values.get(prefix + "_extra_state", {})
    if name.startswith("bag") and "column" in facts:
        inner = _schema(settings["encoder"], values, prefix + "inner.", facts["kind"])
        return {"kind": "bag", "settings": {"column": facts["column"]}, "inner": inner}
    if name == "question":
        return {"kind": "question", "settings": {}, "inner": {"kind": "picture", "settings": {}}}
    if name == "terms":
        return {"kind": "terms", "settings": {"column": facts["column"]}}
    if name == "dense":
        return {"kind": "location", "settings": {}}
    if name == "table" and kind != "array":
        return {"kind": "table", "settings": {"columns": facts["columns"]}}
    if kind == "picture":
        return {"kind": "picture", "settings": {}}
    # The arrays' shape was not kept. It only tells a bare picture from a batch, for which this will do.
    network = settings.get("network") if name == "self-taught" else None
    sides = [0, 0] if (network or tree).get("settings", {}).get("size") else []
    return {"kind": "array", "settings": {"shape": sides + [3] * bool(sides and settings.get("channels") != 1)}}
