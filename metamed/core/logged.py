"""Named terms of a loss, on their way to the training log."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_TERMS: ContextVar[dict[str, Tensor] | None] = ContextVar("terms", default=None)


def logged(name: str, term: Tensor) -> Tensor:
    """Return `term`, and note it under `name` if `logged_terms` is collecting."""
    if (terms := _TERMS.get()) is not None:
        terms[name] = term.detach()
    return term


@contextmanager
def logged_terms() -> Iterator[dict[str, Tensor]]:
    """Collect what a loss passes to `logged`."""
    terms: dict[str, Tensor] = {}
    token = _TERMS.set(terms)
    try:
        yield terms
    finally:
        _TERMS.reset(token)
