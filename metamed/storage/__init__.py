"""The one file format: safetensors, with a JSON header that names registered parts. See docs/files.md."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from metamed.core.modules import Component, Frozen
from metamed.core.output import PathLike, replacing
from metamed.core.registry import ENCODERS, LEARNERS
from tasksets.common.errors import InputError

FORMAT = 1


@dataclass
class Stored:
    """A file's contents. `values` are tensors, or anything that JSON holds."""

    kind: str
    values: dict[str, Any]

    def under(self, prefix: str) -> dict[str, Any]:
        return under(prefix, self.values)


def under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `prefixed`."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + key: value for key, value in values.items()}


def write(path: PathLike, stored: Stored) -> None:
    # safetensors refuses tensors that are shared or not contiguous, and metadata that is not text.
    tensors = {
        k: v.detach().to("cpu", copy=True).contiguous() for k, v in stored.values.items() if isinstance(v, Tensor)
    }
    plain = {key: value for key, value in stored.values.items() if key not in tensors}
    header = json.dumps({"format": FORMAT, "kind": stored.kind, "values": plain})
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"metamed": header}))


def read(path: PathLike) -> Stored:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["metamed"])
            if header["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {header['format']}, and this metamed reads up to {FORMAT}. Upgrade metamed."
                )
            names = file.keys()
            # Copied, so that the tensors outlive any change to the mapped file.
            return Stored(header["kind"], header["values"] | {name: file.get_tensor(name).clone() for name in names})
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a metamed model file, or is cut short. Name a file that train, adapt or pretrain wrote."
        ) from error


def describe(value: Any) -> Any:
    """A part as a tree of `{name, settings}`. A module that no registry knows leaves only its class's name."""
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


def construct(tree: Any, modules: Mapping[str, Any], setting: str = "encoder") -> Any:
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
