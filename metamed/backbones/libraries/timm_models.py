"""timm's networks, by their own names or from a configuration on the Hugging Face hub."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from torch import nn

from metamed.backbones.libraries import Design
from tasksets.common.errors import unknown

# What building a network and reading its weights take from timm's record. The rest says where to download from.
_RECORDED = ("input_size", "fixed_input_size", "mean", "std", "num_classes", "first_conv", "classifier", "label_offset")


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
    """Without its classifier. `timm.create_model` is passed by: it would fetch or open what a model file names."""
    if not timm.models.is_model(design.architecture):
        raise unknown("timm model", design.architecture, timm.list_models())
    record = {key: design.arguments["record"][key] for key in _RECORDED}
    resized = record["fixed_input_size"] and list(record["input_size"][1:]) != [size, size]
    arguments = design.arguments["model"] | {"num_classes": 0} | ({"img_size": size} if resized else {})
    record |= {"input_size": tuple(record["input_size"]), "file": weights and str(weights)}
    build = timm.models.model_entrypoint(design.architecture)
    with _refusing_gaps():
        return build(pretrained=bool(weights), pretrained_cfg=record, pretrained_cfg_overlay=None, **arguments)


@contextmanager
def _refusing_gaps() -> Iterator[None]:
    """Once it has dropped a classifier, timm leaves at random whatever else a file lacks, and only logs that."""
    logger = logging.getLogger("timm.models._builder")
    level, shown = logger.level, logger.getEffectiveLevel()

    def check(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Missing keys"):
            raise RuntimeError(record.getMessage().partition(" discovered")[0])
        return record.levelno >= shown

    logger.setLevel(logging.INFO)
    logger.addFilter(check)
    try:
        yield
    finally:
        logger.removeFilter(check)
        logger.setLevel(level)
