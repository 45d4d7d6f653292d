"""Names for classes. A model file can ask for nothing but what is registered."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, TypeVar

from tasksets.common.errors import InputError, unknown

T = TypeVar("T", bound=type)


class Registry(Mapping[str, type[Any]]):
    """Name to class: metamed's own, those from `register`, and installed packages' entry points.

    Args:
        what: Such as "learner", whose entry points are in the group "metamed.learners".
        homes: The modules that register metamed's own when they are imported.
    """

    def __init__(self, what: str, *homes: str) -> None:
        self.what, self.homes = what, homes
        self._classes: dict[str, type[Any]] = {}

    @cached_property
    def _plugins(self) -> dict[str, Any]:
        for home in self.homes:
            importlib.import_module(home)
        return {point.name: point for point in entry_points(group=f"metamed.{self.what}s")}

    def add(self, name: str, cls: type[Any]) -> None:
        taken = self._classes.get(name, cls)
        # A notebook cell that runs twice defines its class twice.
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise InputError(f'The {self.what} name "{name}" belongs to {taken.__qualname__}. Choose another.')
        self._classes[name] = cls

    def named(self, name: str) -> type[Any]:
        """Like indexing, with an error for users."""
        if name not in self:
            raise unknown(self.what, name, self)
        return self[name]

    def name_of(self, instance: object) -> str | None:
        return next((name for name, cls in self._classes.items() if cls is type(instance)), None)

    def __getitem__(self, name: str) -> type[Any]:
        if name in self._plugins and name not in self._classes:
            self._classes[name] = self._plugins[name].load()
        return self._classes[name]

    def __iter__(self) -> Iterator[str]:
        """A class that is `retired` serves the files that name it, and is not listed."""
        names = {*self._plugins, *self._classes}  # Finding the plugins registers metamed's own.
        return iter(sorted(name for name in names if not getattr(self._classes.get(name), "retired", False)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return f"<{self.what}s: {', '.join(self)}>"


def register(name: str) -> Callable[[T], T]:
    """Give a `Learner`, `Encoder` or `Schema` class the name by which the verbs and model files know it."""

    def decorate(cls: T) -> T:
        if not isinstance(registry := getattr(cls, "registry", None), Registry):
            raise InputError(f"{cls.__qualname__} cannot be registered. Derive it from Learner, Encoder or Schema.")
        registry.add(name, cls)
        return cls

    return decorate
