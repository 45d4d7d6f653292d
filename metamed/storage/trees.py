"""Learners and encoders as JSON trees of registered names and settings."""

from typing import Any

import numpy as np

from metamed.core.modules import Component, Frozen
from metamed.core.registry import ENCODERS, LEARNERS
from metamed.storage.migrations.values import Values
from tasksets.common.errors import InputError


def describe(value: Any) -> Any:
    """A component as a tree of `{name, settings}`. A module that no registry knows leaves only its class's name."""
    if isinstance(value, Frozen):
        return describe(value.network)
    if isinstance(value, Component) and (name := value.registry.name_of(value)):
        return {value.registry.what: name, "settings": {key: describe(each) for key, each in value.settings.items()}}
    if callable(value):
        return {"module": getattr(value, "__name__", type(value).__name__)}
    if isinstance(value, tuple | list):
        return [describe(each) for each in value]
    if isinstance(value, dict):
        return {"mapping": {key: describe(each) for key, each in value.items()}}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"The setting {value!r} cannot be saved. Use numbers, text, lists of them, or modules.")


def construct(tree: Any, modules: Values, setting: str = "encoder") -> Any:
    """The reverse of `describe`. `modules` supplies the unregistered ones, by the setting that they were given as."""
    if isinstance(tree, list):
        return tuple(construct(each, modules, setting) for each in tree)
    if not isinstance(tree, dict):
        return tree
    if "mapping" in tree:
        return {key: construct(each, modules, setting) for key, each in tree["mapping"].items()}
    if "module" in tree:
        keyword = "encoder" if setting == "network" else setting
        if modules.get(keyword) is None:
            raise InputError(
                f"It holds the weights of a {tree['module']}, whose code no file can hold. "
                f"Build one and open the file with load(path, {keyword}=module)."
            )
        return modules[keyword]
    registry = LEARNERS if "learner" in tree else ENCODERS
    cls = registry.named(tree[registry.what])
    return cls(**{key: construct(each, modules, key) for key, each in tree["settings"].items()})
