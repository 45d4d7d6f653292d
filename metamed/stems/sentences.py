"""A small frozen sentence encoder, whole inside a model file."""

import hashlib
import json
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from metamed.core.modules import Frozen, device_of
from metamed.stems.published import WEIGHTS, published_file
from tasksets.common.errors import InputError

DEFAULT_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "tokenizer.json", WEIGHTS)
_SIZES = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
)


class Sentences(Frozen):
    """The mean of a BERT's token vectors (Reimers and Gurevych, 2019). Only BERT is built, whatever a file names.

    Args:
        recipe: The network's sizes and the tokenizer, as JSON can hold them.
    """

    def __init__(self, recipe: dict[str, Any]) -> None:
        try:
            from tokenizers import Tokenizer
            from transformers import BertConfig, BertModel
        except ImportError as error:
            raise InputError("Questions need a sentence encoder. Run pip install transformers.") from error
        sizes = {name: recipe["sizes"][name] for name in _SIZES}
        super().__init__(BertModel(BertConfig(**sizes), add_pooling_layer=False))
        self.recipe, self.width, self._tokenizer = recipe, sizes["hidden_size"], Tokenizer.from_str(recipe["tokenizer"])
        self._tokenizer.enable_padding(pad_id=sizes["pad_token_id"])
        self._tokenizer.enable_truncation(sizes["max_position_embeddings"])

    @cached_property
    def digest(self) -> str:
        weights = (value.float().cpu().numpy().tobytes() for value in self.network.parameters())
        return hashlib.sha256(json.dumps(self.recipe).encode() + b"".join(weights)).hexdigest()[:32]

    @torch.no_grad()
    def forward(self, texts: list[str]) -> Tensor:
        """Unit vectors `[n, width]`, on the CPU."""
        encoded = self._tokenizer.encode_batch(texts)
        ids, used = (
            torch.tensor([getattr(each, name) for each in encoded], device=device_of(self))
            for name in ("ids", "attention_mask")
        )
        tokens = self.network(input_ids=ids, attention_mask=used).last_hidden_state
        return functional.normalize((tokens * used[..., None]).sum(dim=1), dim=1).float().cpu()


@lru_cache(maxsize=1)
def published(model: str) -> Sentences:
    """From a folder, or by its name on the Hugging Face hub, downloaded once."""
    config, tokenizer, weights = (
        Path(model, name) if Path(model).is_dir() else published_file(model, name) for name in FILES
    )
    try:
        sizes = json.loads(config.read_text("utf-8"))
        sentences = Sentences(
            {"sizes": {name: sizes[name] for name in _SIZES}, "tokenizer": tokenizer.read_text("utf-8")}
        )
        found = {name.removeprefix("bert."): value for name, value in load_file(weights).items()}
        sentences.network.load_state_dict({name: found[name] for name in sentences.network.state_dict()})
    except (OSError, KeyError) as error:
        raise InputError(f'"{model}" is not a BERT with {", ".join(FILES)}: {error!r}. Name another.') from error
    if sizes.get("model_type") != "bert":
        raise InputError(f'"{model}" is not a BERT. Name one, such as "{DEFAULT_SENTENCES}".')
    return sentences
