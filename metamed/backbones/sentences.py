"""A small frozen sentence encoder, whole inside a model file."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.encode import Inputs, encode
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import digest_of
from metamed.backbones.published import CONFIG, WEIGHTS, published_file
from metamed.backbones.recipes import FAILURES
from metamed.core.modules import Frozen, device_of
from tasksets.common.errors import InputError

DEFAULT_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
FILES = (CONFIG, "tokenizer.json", WEIGHTS)
_PADDED_TO = 16
_PASSAGE = 128  # The tokens that sentence encoders are trained on at a time.
_SIZES = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "hidden_act"),
    *("max_position_embeddings", "type_vocab_size", "layer_norm_eps", "pad_token_id"),
)


class Sentences(Frozen):
    """A BERT, which carries its `recipe`: its sizes and its tokenizer, as JSON can hold them."""

    network: Any

    @classmethod
    def of(cls, recipe: dict[str, Any]) -> Self:
        """With random weights. Only BERT is built, whatever a file names."""
        try:
            from transformers import BertConfig, BertModel
        except ImportError as error:
            raise InputError(
                'Sentences need a library. Run pip install transformers, or for notes use encoder="text-ngrams".'
            ) from error
        sentences = cls(BertModel(BertConfig(**{name: recipe["sizes"][name] for name in _SIZES}), False))
        sentences.network.recipe = recipe
        return sentences

    @property
    def width(self) -> int:
        return self.network.config.hidden_size

    @cached_property
    def _extractor(self) -> Extractor:
        return _MeanToken(self.network)

    @cached_property
    def passages(self) -> Extractor:
        """The extractor for a source of texts of any length."""
        return _Passages(self.network)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors `[n, width]`, on the CPU."""
        return encode(Inputs(_Texts(texts), range(len(texts))), self._extractor)


class _Texts(list[str]):
    def keys(self, rows: Iterable[int]) -> list[str]:
        return [hashlib.sha256(self[row].encode()).hexdigest() for row in rows]


class _MeanToken(Extractor):
    """The mean of a BERT's token vectors (Reimers and Gurevych, 2019)."""

    on_disk = False

    def __init__(self, network: Any) -> None:
        from tokenizers import Tokenizer

        config, self.network, self.device = network.config, network, device_of(network)
        self.key = hashlib.sha256(f"{network.recipe} {digest_of(network.state_dict())}".encode()).hexdigest()[:32]
        self.layout = Layout(sentence=Part((config.hidden_size,)))
        self._tokenizer = Tokenizer.from_str(network.recipe["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(config.max_position_embeddings)

    def load(self, source: _Texts, row: int) -> Tensor:
        """`[1, length]` of token ids. Padding of -1 brings most sentences to one length, to share a batch."""
        ids = self._tokenizer.encode(source[row]).ids
        length = min(len(ids) + -len(ids) % _PADDED_TO, self.network.config.max_position_embeddings)
        return torch.tensor([ids + [-1] * (length - len(ids))])

    def __call__(self, pieces: Tensor) -> Parts:
        ids = pieces.to(self.device)
        tokens = self.network(input_ids=ids.clamp(min=0), attention_mask=(used := ids >= 0).long()).last_hidden_state
        return {"sentence": functional.normalize((tokens * used[..., None]).sum(dim=1), dim=1).float().cpu()}


class _Passages(_MeanToken):
    """The mean over a text's passages, which are of about one length. No token is left out."""

    on_disk, batch = True, 16

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._tokenizer.no_truncation()
        self._longest = min(_PASSAGE, network.config.max_position_embeddings)
        self.key += f" passages of {self._longest}"

    def load(self, source: Any, row: int) -> Tensor:
        """`[passages, length]` of token ids, each between the marks of a start and an end."""
        ids = self._tokenizer.encode(source.load(row), add_special_tokens=False).ids
        marks, count = self._tokenizer.encode("").ids, max(1, math.ceil(len(ids) / (self._longest - 2)))
        passages = torch.tensor(ids or [self.network.config.pad_token_id]).tensor_split(count)
        marked = [torch.tensor([*marks[:1], *each.tolist(), *marks[1:]]) for each in passages]
        return pad_sequence(marked, batch_first=True, padding_value=-1)


@lru_cache(maxsize=1)
def published(model: str, device: torch.device | str = "cpu") -> Sentences:
    """From a folder, or by its name on the Hugging Face hub, downloaded once."""
    config, tokenizer, weights = (
        Path(model, name) if Path(model).is_dir() else published_file(model, name) for name in FILES
    )
    try:
        sizes = json.loads(config.read_text("utf-8"))
        sentences = Sentences.of(
            {"sizes": {name: sizes[name] for name in _SIZES}, "tokenizer": tokenizer.read_text("utf-8")}
        )
        found = {name.removeprefix("bert."): value for name, value in load_file(weights).items()}
        sentences.network.load_state_dict({name: found[name] for name in sentences.network.state_dict()})
    except InputError:
        raise
    except (OSError, KeyError, SafetensorError, *FAILURES) as error:
        raise InputError(
            f'"{model}" is not a BERT with {", ".join(FILES)}: {repr(error)[:200]}. Name another.'
        ) from error
    if sizes.get("model_type") != "bert":
        raise InputError(f'"{model}" is not a BERT. Name one, such as "{DEFAULT_SENTENCES}".')
    return sentences.to(device)
