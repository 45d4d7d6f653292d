"""The one file format: safetensors, with a JSON header that names registered parts. See docs/architecture.md."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from metamed.core.output import PathLike, write_file
from metamed.storage.migrations import migrate
from metamed.storage.migrations.values import Values
from tasksets.common.errors import InputError

FORMAT = 3


@dataclass
class Stored:
    """A file's contents. `values` are tensors, or anything that JSON holds."""

    kind: str
    values: Values

    def under(self, prefix: str) -> Values:
        return under(prefix, self.values)


def under(prefix: str, values: Mapping[str, Any]) -> Values:
    """The reverse of `prefixed`."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def prefixed(prefix: str, values: Values) -> Values:
    return {prefix + key: value for key, value in values.items()}


def serialised(stored: Stored) -> bytes:
    # safetensors refuses tensors that are shared or not contiguous, and metadata that is not text.
    tensors = {
        k: v.detach().to("cpu", copy=True).contiguous() for k, v in stored.values.items() if isinstance(v, Tensor)
    }
    plain = {key: value for key, value in stored.values.items() if key not in tensors}
    header = json.dumps({"format": FORMAT, "kind": stored.kind, "values": plain})
    return safetensors.torch.save(tensors, {"metamed": header})


def write(path: PathLike, stored: Stored) -> None:
    write_file(path, serialised(stored))


def read(path: PathLike) -> Stored:
    """A file's contents, in today's format."""
    with _opened(path) as (file, header):
        names = file.keys()
        # Copied, so that the tensors outlive any change to the mapped file.
        values = header["values"] | {name: file.get_tensor(name).clone() for name in names}
        migrate(header["format"], header["kind"], values)
        return Stored(header["kind"], values)


def kind_of(path: PathLike) -> str | None:
    """What a file holds, such as "learner", from its header alone. None if metamed did not write it."""
    return header_of(path).get("kind")


def header_of(path: PathLike) -> Values:
    """A file's "format", "kind" and the "values" that are no tensors. Empty if metamed did not write it."""
    with suppress(InputError), _opened(path) as (_, header):
        return header
    return {}


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[Any, Values]]:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} may not be read by this user. Ask its owner for access.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["metamed"])
            if header["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {header['format']}, and this metamed reads up to {FORMAT}. Upgrade metamed."
                )
            yield file, header
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a metamed model file, or is cut short. Name a file that train, adapt or pretrain wrote."
        ) from error
