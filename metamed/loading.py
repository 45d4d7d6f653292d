"""Opening a model file."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from torch import nn

from metamed.adaptation.predictors import PREDICTORS, Predictor
from metamed.core.modules import choose_device, clone
from metamed.core.output import PathLike
from metamed.core.randomness import PrivateDraws
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.self_supervised import SelfSupervised
from metamed.learners.base import Learner
from metamed.learners.saving import restored_learner
from metamed.scorers.options import Device
from metamed.storage import Values, describe
from metamed.storage.companion import ModelFile, read_model
from metamed.storage.provenance import folder_beside, seen_by
from tasksets.common.errors import InputError, listed

Model = TypeVar("Model", bound=Learner | Predictor | Encoder)


@overload
def load(
    path: PathLike, expect: type[Model], *, run: PathLike | None = None, device: Device = None, **settings: Any
) -> Model: ...
@overload
def load(
    path: PathLike, *, run: PathLike | None = None, device: Device = None, **settings: Any
) -> Learner | Predictor | Encoder: ...
def load(
    path: PathLike, expect: type = object, *, run: PathLike | None = None, device: Device = None, **settings: Any
) -> Any:
    """The `Learner`, `Predictor` or encoder that a file holds. This runs no code of the file's, and uses no network.

    Args:
        expect: The class that it must be of, such as `Predictor`. A type checker then knows it too.
        run: The folder that `train`, `pretrain` or `save` was given. For a file that lacks its companion, it tells
            `evaluate` exactly which data was seen. By default the one beside the file, if there is one.
        device: By default CUDA where present.
        settings: What the file cannot hold because no registry knows it, by its keyword, such as `encoder=module`.
            The modules' weights are replaced in copies. For a learner, also other values for its own settings.
    """
    file = read_model(path)
    try:
        model = _restored(file, _modules_among(settings, file), run or folder_beside(path), device)
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit the code that it names: {str(error)[:300]}. It is damaged, or a module or a setting "
            "differs from the one that was saved."
        ) from error
    if not isinstance(model, expect):
        raise InputError(f"{path} holds a {type(model).__name__}, and not a {expect.__name__}. Name another file.")
    return model


def _restored(file: ModelFile, modules: Values, run: PathLike, device: Device) -> Any:
    with PrivateDraws(0):  # Layers are built with random weights, which must not use up the caller's numbers.
        model: Any = (SelfSupervised.restored if file.kind == "encoder" else restored_learner)(file, modules)
    record = file.values.get(f"{file.kind}.record._extra_state", file.values)
    run_id = record.get("training", record).get("run")
    model.fingerprints, unit_digests = seen_by(file, run, run_id)
    model.to(choose_device(device))
    return PREDICTORS[model.target.name].restored(file, model, unit_digests) if file.kind == "predictor" else model


def _modules_among(given: Values, file: ModelFile) -> Values:
    """Copies of the modules that the file needs. A learner's other settings are written into the file's tree."""
    tree = file.values["tree"]
    parts = list(_parts(tree))
    needed = {"encoder" if setting == "network" else setting for setting, part in parts if "module" in part}
    changeable = set(tree["settings"]) - {"encoder"} if file.kind == "learner" else set()
    for name in given.keys() - needed:
        value = describe(given[name])
        if name in changeable:
            tree["settings"][name] = value
        elif value is None or value in (part for _, part in parts):
            continue  # What the file has already is no change.
        elif name != "encoder" and isinstance(given[name], nn.Module):
            warnings.warn(f"{name}= is not used, since the file needs no such module.", stacklevel=3)
        else:
            choices = listed(sorted(needed | changeable)) or "none"
            raise InputError(f"{name}= cannot be given to this {file.kind}. The settings that can be are: {choices}.")
    return {name: clone(each) if isinstance(each, nn.Module) else each for name, each in given.items()}


def _parts(tree: Any, setting: str = "encoder") -> Iterator[tuple[str, Values]]:
    """Each component or module in a file's tree, with the setting that it was given as."""
    if isinstance(tree, list):
        for each in tree:
            yield from _parts(each, setting)
    elif isinstance(tree, dict):
        yield setting, tree
        for key, each in tree.get("settings", {}).items():
            yield from _parts(each, key)
