"""Format 2 has other defaults for the gradient learners, which format 1 left unsaid, and four new networks."""

from typing import Any

_BY_STEPS = ("maml", "fomaml", "anil", "reptile", "metasgd", "finetune")
_REPLACED = ("mann", "transformer", "hypernetwork", "relation")


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    tree = values["tree"]
    if tree.get("learner") in _BY_STEPS:
        settings = {"inner_steps": 5, "head": "shared"} | tree["settings"]
        tree = tree | {"settings": settings | {"test_steps": settings.get("test_steps") or settings["inner_steps"]}}
    if tree.get("learner") in _REPLACED:
        tree = tree | {"learner": f"{tree['learner']}-0.1"}
    return values | {"tree": tree}
