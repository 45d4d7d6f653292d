"""What the steps share."""

from collections.abc import Iterator
from typing import Any

Values = dict[str, Any]  # Tensors, and anything that JSON holds.


def rename(values: Values, names: dict[str, str]) -> None:
    """In every key that starts with one of the old `names`, put the new name in its place."""
    for old, new in names.items():
        for key in [key for key in values if key.startswith(old)]:
            values[new + key.removeprefix(old)] = values.pop(key)


def parts(tree: Any) -> Iterator[Values]:
    """A component's tree, and those of the components among its settings."""
    if isinstance(tree, dict) and "settings" in tree:
        yield tree
        for each in tree["settings"].values():
            yield from parts(each)
