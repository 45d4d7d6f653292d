"""transformers' own models for pictures, such as ViT, DINOv2, ResNet, and the picture half of CLIP or SigLIP."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from metamed.backbones.libraries import Design, as_map
from tasksets.common.errors import InputError, optional

transformers = optional("transformers", "Models of this kind", "notes")

# Black and white give an image processor's rule, and the third colour tests it.
_COLOURS = np.array([[0, 0, 0], [255, 255, 255], [200, 100, 30]], np.uint8)
# What models call their last normalisation.
_NORMS = (
    "layernorm",
    "post_layernorm",
    "norm",
    "rms_norm",
    "layer_norm",
    "final_layer_norm",
    "vision_model.post_layernorm",
)
# Settings with these words name code or other models to download, or hold a path.
_NEVER = ("implementation", "backbone", "auto_map", "quantization", "path", "transformers_weights")


class _Staged(nn.Module):
    """A transformers model that is called as timm's are."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.model, self._bgr = model, arguments.get("_bgr", False)
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"output_hidden_states": True} | ({"interpolate_pos_encoding": True} if resizes else {})
        # A design records the names that count, so that a saved network is read as it was when it was saved.
        self._norms = arguments.get("_norms", _NORMS[:2])

    def output(self, pictures: Tensor) -> Any:
        return self.model(pictures.flip(1) if self._bgr else pictures, **self._options)

    def forward_intermediates(
        self, pictures: Tensor, indices: Sequence[int] | None, norm: bool, **_: Any
    ) -> list[Tensor]:
        stages = self.output(pictures).hidden_states[1:]  # The first is the embedding.
        stages = [stages[index] for index in indices or range(len(stages))]
        return [as_map(self._normed(each) if norm else each) for each in stages]

    def _normed(self, stage: Tensor) -> Tensor:
        """The stage after the model's last normalisation, if that is for stages of this layout and width."""
        for name, layer in self.model.named_modules():
            if name in self._norms and (weight := next(layer.parameters(), None)) is not None:
                ndim, axis = (4, 1) if isinstance(layer, nn.GroupNorm) else (3, 2)
                return layer(stage) if stage.ndim == ndim and stage.shape[axis] == len(weight) else stage
        return stage

    def forward(self, pictures: Tensor) -> Tensor:
        return self.forward_intermediates(pictures, [-1], norm=True)[0].mean(dim=(2, 3))


def design(config: dict[str, Any], folder: Path) -> Design:
    """The design for a model's configuration. Its preprocessing is measured on the image processor in `folder`."""
    kind = config["model_type"]
    if "vision_config" in config:
        kind, config = f"{kind}_vision_model", config["vision_config"]
    _model_class(kind)
    # With the library's defaults written out, since those may change.
    defaults = transformers.CONFIG_MAPPING[kind]().to_dict()
    arguments = _settings({key: config.get(key, value) for key, value in defaults.items()})
    processor = transformers.AutoImageProcessor.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    flat = [np.tile(colour[: arguments.get("num_channels", 3)], (224, 224, 1)) for colour in _COLOURS]
    pictures = processor(flat, input_data_format="channels_last", return_tensors="pt").pixel_values.double()
    black, white, coloured = pictures[:, :, pictures.shape[2] // 2, pictures.shape[3] // 2]
    mean, std = -black / (white - black), 1 / (white - black)
    seen, colour = 255 * (coloured * std + mean), torch.tensor(_COLOURS[2, : len(mean)]).double()
    if bgr := not seen.allclose(colour, atol=0.5):
        seen, mean, std = seen.flip(0), mean.flip(0), std.flip(0)
    if not seen.allclose(colour, atol=0.5):
        raise ValueError("its image processor does more than to scale each colour")
    mean, std = (each.round(decimals=6).tolist() for each in (mean, std))
    arguments |= {"_norms": list(_NORMS), "_bgr": bgr}
    return Design("transformers_models", kind, arguments, pictures.shape[2], mean, std)


def create(design: Design, size: int, weights: Path | None) -> nn.Module:
    """The network. Only a class of the installed library is built, whatever a file names."""
    model_class = _model_class(design.architecture)
    config = transformers.CONFIG_MAPPING[design.architecture](**_settings(design.arguments))
    if not weights:
        return _Staged(model_class(config), design.arguments)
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
    # A file may also hold heads and a model for text, which lie outside the network's own layers.
    own = {model.base_model_prefix, "vision_model", *(name.partition(".")[0] for name in model.state_dict())}
    within = (name for name in report["unexpected_keys"] if name.partition(".")[0] in own)
    if spare := sorted(name for name in within if "pooler" not in name and "mask_token" not in name):
        raise RuntimeError(f"the network has no place for {', '.join(spare)}")
    return _Staged(model.float(), design.arguments)


def final_stage(network: _Staged, pictures: Tensor) -> Tensor | None:
    """The model's own last hidden state as a map, if the model makes that by normalising its last stage."""
    output = network.output(pictures)
    own, stage = output.last_hidden_state, output.hidden_states[-1]
    return as_map(own) if own.shape == stage.shape and not own.equal(stage) else None


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that describe the network itself."""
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
