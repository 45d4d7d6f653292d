"""Opening a model file."""

from typing import Any

import torch

from metamed.adaptation.predictor import Predictor
from metamed.core.modules import choose_device, clone
from metamed.core.output import PathLike
from metamed.core.randomness import seeded
from metamed.encoders.pictures.self_supervised import SelfSupervised
from metamed.learners.saving import restored_learner
from metamed.storage.companion import read_model, seen_by
from tasksets.common.errors import InputError


def load(
    path: PathLike, *, run: PathLike | None = None, device: str | torch.device | None = None, **modules: Any
) -> Any:
    """The `Learner`, `Predictor` or encoder that a file holds. This runs no code of the file's, and uses no network.

    Args:
        run: The folder that `train`, `pretrain` or `save` was given. For a file that lacks its companion, it tells
            `evaluate` exactly which data was seen. By default the one beside the file, if there is one.
        device: By default CUDA where present.
        modules: What the file cannot hold because no registry knows it, by its keyword, such as `encoder=module`.
            The modules' weights are replaced in copies.
    """
    stored, modules = read_model(path), {key: _copy(each) for key, each in modules.items()}
    try:
        with seeded(0):
            model: Any = (SelfSupervised.restored if stored.kind == "encoder" else restored_learner)(stored, modules)
        facts = {"predictor": stored.values, "encoder": model.record.facts}.get(stored.kind)
        run_id = (facts or model.record.facts.get("training", {})).get("run")
        model.fingerprints, unit_digests = seen_by(stored, path, run, run_id)
        model.to(choose_device(device))
        return Predictor.restored(stored, model, unit_digests) if stored.kind == "predictor" else model
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit the code that it names: {str(error)[:300]}. It is damaged, or a module differs from "
            "the one that was saved."
        ) from error


def _copy(value: Any) -> Any:
    return clone(value) if isinstance(value, torch.nn.Module) else value
