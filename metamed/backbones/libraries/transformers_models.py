"""transformers' own models for pictures, such as ViT, DINOv2, ResNet, and the picture half of CLIP or SigLIP."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

from metamed.backbones.libraries import Design, as_map
from tasksets.common.errors import InputError

try:
    import transformers
except ImportError as error:
    raise InputError("This model needs transformers. Run pip install transformers.") from error

_ROWS = ("shortest_edge", "height")
# Settings with these words name code or other models to download, or hold a path.
_NEVER = ("implementation", "backbone", "auto_map", "quantization", "path", "transformers_weights")


class _Staged(nn.Module):
    """A transformers model that is called as timm's are."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"output_hidden_states": True} | ({"interpolate_pos_encoding": True} if resizes else {})

    def forward_intermediates(
        self, pictures: Tensor, indices: Sequence[int] | None, norm: bool, **_: Any
    ) -> list[Tensor]:
        stages = self.model(pictures, **self._options).hidden_states[1:]  # The first is the embedding.
        stages = [stages[index] for index in indices or range(len(stages))]
        last = getattr(self.model, "layernorm", None) or getattr(self.model, "post_layernorm", None)
        width = last.normalized_shape[0] if norm and isinstance(last, nn.LayerNorm) else None
        return [as_map(last(each) if last and each.ndim == 3 and each.shape[2] == width else each) for each in stages]

    def forward(self, pictures: Tensor) -> Tensor:
        return self.forward_intermediates(pictures, [-1], norm=True)[0].mean(dim=(2, 3))


def design(config: dict[str, Any], preprocessor: dict[str, Any]) -> Design:
    kind = config["model_type"]
    if "vision_config" in config:
        kind, config = f"{kind}_vision_model", config["vision_config"]
    _model_class(kind)
    # With the library's defaults written out, since those may change.
    defaults = transformers.CONFIG_MAPPING[kind]().to_dict()
    arguments = _settings({key: config.get(key, value) for key, value in defaults.items()})
    side = (preprocessor.get("do_center_crop") and preprocessor.get("crop_size")) or preprocessor.get("size") or 224
    native = side if isinstance(side, int) else next(side[key] for key in _ROWS if side.get(key))
    # The processor multiplies bytes by its factor, and then normalises.
    scale = 255 * (preprocessor.get("rescale_factor", 1 / 255) if preprocessor.get("do_rescale", True) else 1)
    normalises, channels = preprocessor.get("do_normalize", True), arguments.get("num_channels", 3)
    mean, std = (
        [each / scale for each in (found if isinstance(found, list) else [found] * channels)]
        for found in ((preprocessor["image_mean"], preprocessor["image_std"]) if normalises else (0, 1))
    )
    return Design("transformers_models", kind, arguments, native, mean, std)


def create(design: Design, size: int, weights: Path | None) -> nn.Module:
    """Only a class of the installed library is built, whatever a file names."""
    model_class = _model_class(design.architecture)
    config = transformers.CONFIG_MAPPING[design.architecture](**_settings(design.arguments))
    if not weights:
        return _Staged(model_class(config))
    # `from_pretrained` knows each model's older names for its weights. Given no name, it opens nothing.
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = model_class.from_pretrained(
            None, config=config, state_dict=load_file(weights), output_loading_info=True
        )
    finally:
        transformers.logging.set_verbosity(level)
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise RuntimeError(f"it lacks {', '.join(missing)}")
    return _Staged(model.float())


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """Those that size the network."""
    unused = ("architectures", "model_type", "transformers_version", "id2label", "label2id", "dtype", "torch_dtype")
    if config.get("mask_ratio"):
        raise InputError("This model shuffles and hides patches at random. Use timm's copy of it, if there is one.")
    return {
        key: value
        for key, value in config.items()
        if not (key.startswith("_") or key in unused or any(word in key.replace("drop_path", "") for word in _NEVER))
    }


def _model_class(kind: str) -> Any:
    config = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    found: Any = transformers.MODEL_MAPPING.get(config, None) if config else None
    found = found[0] if isinstance(found, tuple | list) else found
    # A model that is made of others, or wraps timm's, may download those while it is built.
    simple = config and not getattr(config, "sub_configs", None) and "timm" not in kind
    if not simple or getattr(found, "main_input_name", None) != "pixel_values":
        raise InputError(
            f'"{kind}" is no plain model for pictures in the installed transformers, and downloaded code is never '
            "run. Build it yourself, and give the module."
        )
    return found
