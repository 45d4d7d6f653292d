"""timm's networks, by their own names or from a configuration on the Hugging Face hub."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from metamed.backbones.libraries import Design, as_map
from tasksets.common.errors import unknown

# What building a network and reading its weights take from timm's record. The rest says where to download from.
_RECORDED = ("input_size", "fixed_input_size", "mean", "std", "num_classes", "first_conv", "classifier", "label_offset")
# Weights that a file may hold beyond the network's: of classifiers, and of what pretraining adds after the features.
_HEADS = re.compile(r"\w*head|fc\.|classif|last_linear|aux|decoder|mask_token|projector|predictor", re.IGNORECASE)


def is_model(name: str) -> bool:
    return timm.is_model(name)


def configuration(model: str) -> dict[str, Any]:
    """timm's own record of a model, in the form of its `config.json` on the hub."""
    try:
        found = timm.models.get_pretrained_cfg(model) if timm.is_model(model) else None
    except RuntimeError:  # The architecture exists, but not with that tag.
        found = None
    if found is None:
        raise unknown("timm model", model, timm.list_pretrained())
    return {"architecture": model.partition(".")[0], "pretrained_cfg": found.to_dict(remove_null=False)}


def design(config: dict[str, Any]) -> Design:
    known = timm.models.PretrainedCfg().to_dict(remove_null=False) | config.get("pretrained_cfg", config)
    arguments = {"record": {key: known[key] for key in _RECORDED}, "model": config.get("model_args") or {}}
    channels, _, native = known["input_size"]
    mean, std = (list(known[key]) * (channels // len(known[key])) for key in ("mean", "std"))
    return Design("timm_models", config["architecture"], arguments, native, mean, std)


def create(design: Design, size: int, weights: Path | None) -> nn.Module:
    """The network without its classifier. `timm.create_model` is avoided: it would open what a model file names."""
    if not timm.models.is_model(design.architecture):
        raise unknown("timm model", design.architecture, timm.list_models())
    record = {key: design.arguments["record"][key] for key in _RECORDED}
    resized = record["fixed_input_size"] and list(record["input_size"][1:]) != [size, size]
    arguments = design.arguments["model"] | {"num_classes": 0} | ({"img_size": size} if resized else {})
    record |= {"input_size": tuple(record["input_size"]), "file": weights and str(weights)}
    build = timm.models.model_entrypoint(design.architecture)
    with _strict_loading():
        return build(pretrained=bool(weights), pretrained_cfg=record, pretrained_cfg_overlay=None, **arguments)


def final_stage(network: Any, pictures: Tensor) -> Tensor | None:
    """A vision transformer's own tokens as a map. Other networks may have further layers after their last stage."""
    is_transformer = isinstance(network, timm.models.VisionTransformer | timm.models.Eva)
    return as_map(network.forward_features(pictures)[:, network.num_prefix_tokens :]) if is_transformer else None


@contextmanager
def _strict_loading() -> Iterator[None]:
    """Refuse weights that do not fit. Once it has dropped a classifier, timm only logs missing and spare ones."""
    logger = logging.getLogger("timm.models._builder")
    level, shown = logger.level, logger.getEffectiveLevel()

    def check(record: logging.LogRecord) -> bool:
        if found := re.match(r"(Missing|Unexpected) keys \((.*?)\)", record.getMessage()):
            if found[1] == "Missing":
                raise RuntimeError(f"it lacks {found[2]}")
            if spare := [name for name in found[2].split(", ") if not _HEADS.match(name)]:
                raise RuntimeError(f"the network has no place for {', '.join(spare)}")
            return False
        return record.levelno >= shown

    logger.setLevel(logging.INFO)
    logger.addFilter(check)
    try:
        yield
    finally:
        logger.removeFilter(check)
        logger.setLevel(level)
