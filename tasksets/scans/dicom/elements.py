"""The values in a pydicom data set, as scanners really write them."""

from collections.abc import MutableSequence
from typing import Any

import numpy as np


def text(data: Any, keyword: str) -> str:
    """An element's value as text; empty where it is absent."""
    value = data.get(keyword)
    parts = value if isinstance(value, MutableSequence) else [] if value is None else [value]
    return "\\".join(map(str, parts)).strip(" \0")


def numbers(data: Any, keyword: str) -> tuple[float, ...]:
    """An element's numbers; none where it is absent, empty or not numeric. Some locales write 0,75 for 0.75."""
    try:
        found = tuple(float(part) for part in text(data, keyword).replace(",", ".").split("\\"))
    except ValueError:
        return ()
    return found if np.isfinite(found).all() else ()


def of_frame(data: Any, frame: int, group: str) -> Any:
    """Where a frame's attributes are: an enhanced file keeps them in groups, its own or shared ones."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        items = data.get(sequence) or ()
        if index < len(items) and items[index].get(group):
            return items[index].get(group)[0]
    return data


def syntax_of(data: Any) -> Any:
    """The transfer syntax. A file with no meta group gets the one that its data set was found to be in."""
    from pydicom import uid

    if not data.file_meta.get("TransferSyntaxUID"):
        implicit, little = data.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return data.file_meta.TransferSyntaxUID
