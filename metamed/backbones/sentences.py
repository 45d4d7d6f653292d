"""A small frozen sentence encoder, which a model file holds whole."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.encode import Inputs, encode
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import weights_digest
from metamed.backbones.published import CONFIG, WEIGHTS, DownloadError, local_file, published_file
from metamed.backbones.recipes import refusing
from metamed.core.modules import Frozen, device_of
from metamed.core.randomness import PrivateDraws
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError, listed, optional

DEFAULT_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
TOKENIZER = "tokenizer.json"
_PADDED_TO = 16
_PASSAGE = 128  # The tokens that sentence encoders are trained on at a time.
_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "max_position_embeddings",
    "type_vocab_size",
    "layer_norm_eps",
    "pad_token_id",
)
# From token vectors `[n, length, d]`, and `[n, length, 1]` that is false for padding, to `[n, d]` at any scale.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda tokens, used: (tokens * used).sum(dim=1),
    "cls": lambda tokens, used: tokens[:, 0],
    "max": lambda tokens, used: tokens.where(used, -torch.inf).amax(dim=1),
}


class Sentences(Frozen):
    """A BERT that gives a vector for each text.

    The network carries its `recipe`, which JSON can hold: its "sizes", its "tokenizer" and its `published_rules`.
    """

    network: Any

    @classmethod
    def of(cls, recipe: dict[str, Any]) -> Self:
        """The encoder of a recipe, with random weights. Only BERT is built, whatever a file names."""
        transformers = optional("transformers", 'Sentence encoders, unlike encoder="text-ngrams",', "notes")
        sizes = {name: value for name, value in recipe["sizes"].items() if name in _SIZES}
        with PrivateDraws(0):
            sentences = cls(transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False))
        sentences.network.recipe = recipe
        return sentences

    @property
    def width(self) -> int:
        return self.network.config.hidden_size

    @cached_property
    def _extractor(self) -> Extractor:
        return _Pooled(self.network)

    @cached_property
    def passages(self) -> Extractor:
        """The extractor for a source of texts of any length."""
        return _Passages(self.network)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors `[n, width]`, on the CPU."""
        return encode(Inputs(_Texts(texts), range(len(texts))), self._extractor)


class _Texts(list[str]):
    def keys(self, rows: Iterable[int]) -> list[str]:
        return [digest_of(self[row]) for row in rows]


class _Pooled(Extractor):
    """A BERT's token vectors, pooled into one unit vector (Reimers and Gurevych, 2019)."""

    on_disk = False

    def __init__(self, network: Any) -> None:
        from tokenizers import Tokenizer, normalizers

        config, recipe = network.config, network.recipe
        self.network, self.device, self._longest = network, device_of(network), config.max_position_embeddings
        self.key = digest_of(f"{recipe} {weights_digest(network.state_dict())}")
        self.layout = Layout(sentence=Part((config.hidden_size,)))
        self._pool, self._prefix = _POOLINGS[recipe.get("pooling", "mean")], recipe.get("prefix", "")
        self._tokenizer = Tokenizer.from_str(recipe["tokenizer"])
        if recipe.get("lower_case"):
            own = [self._tokenizer.normalizer] if self._tokenizer.normalizer else []
            self._tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._longest)

    def load(self, source: _Texts, row: int) -> Tensor:
        """`[1, length]` of token ids. Padding of -1 brings most sentences to one length, to share a batch."""
        ids = self._tokenizer.encode(self._prefix + source[row]).ids
        length = min(len(ids) + -len(ids) % _PADDED_TO, self._longest)
        return torch.tensor([ids + [-1] * (length - len(ids))])

    def __call__(self, pieces: Tensor) -> Parts:
        ids = pieces.to(self.device)
        tokens = self.network(input_ids=ids.clamp(min=0), attention_mask=(used := ids >= 0).long()).last_hidden_state
        return {"sentence": functional.normalize(self._pool(tokens, used[..., None]), dim=1).float().cpu()}


class _Passages(_Pooled):
    """The mean over a text's passages, which are of about one length. No token is left out."""

    on_disk, batch = True, 16

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._tokenizer.no_truncation()
        self._longest = min(_PASSAGE, self._longest)
        self.key += f" passages of {self._longest}"

    def load(self, source: Any, row: int) -> Tensor:
        """`[passages, length]` of token ids. Each passage has the marks of a start and an end, and the prefix."""
        ids = self._tokenizer.encode(source.load(row), add_special_tokens=False).ids
        marks = self._tokenizer.encode("").ids
        start, end = marks[:1] + self._tokenizer.encode(self._prefix, add_special_tokens=False).ids, marks[1:]
        count = max(1, math.ceil(len(ids) / (self._longest - max(2, len(start + end)))))
        passages = torch.tensor(ids or [self.network.config.pad_token_id]).tensor_split(count)
        marked = [torch.tensor(start + each.tolist() + end) for each in passages]
        return pad_sequence(marked, batch_first=True, padding_value=-1)


@lru_cache(maxsize=1)
def published(model: str, device: torch.device | str = "cpu", prefix: str | None = None) -> Sentences:
    """The sentence encoder in a folder, or with this name on the Hugging Face hub, which is downloaded once.

    `prefix` replaces the text that its files say to put before each input.
    """
    get = partial(local_file if Path(model).is_dir() else published_file, model)
    config, tokenizer, weights = map(get, (CONFIG, TOKENIZER, WEIGHTS))
    with refusing(f'"{model}" is not a BERT', f'Name one, such as "{DEFAULT_SENTENCES}"'):
        settings = json.loads(config.read_bytes())
        if (kind := settings.get("model_type")) != "bert":
            raise ValueError(f"its type is {kind}")
        sizes = {name: settings[name] for name in _SIZES if name in settings}
        recipe = {"sizes": sizes, "tokenizer": tokenizer.read_text("utf-8")}
        if model != DEFAULT_SENTENCES:
            recipe |= published_rules(get)
        if prefix is not None:
            recipe["prefix"] = prefix
        sentences = Sentences.of(recipe)
        found = {_current_name(name): value for name, value in load_file(weights).items()}
        sentences.network.load_state_dict({name: found[name] for name in sentences.network.state_dict()})
    return sentences.to(device)


def published_rules(get: Callable[[str], Path]) -> dict[str, Any]:
    """The "pooling", "prefix" and "lower_case" in a model's files for sentence-transformers. A plain BERT has none.

    Args:
        get: From the name of one of the model's files to its path. It raises `InputError` if there is none.
    """

    def settings(name: str) -> Any:
        try:
            return json.loads(get(name).read_bytes())
        except DownloadError:  # The file may exist, and without it the vectors would be wrong.
            raise
        except InputError:
            return {}

    folders = {module["type"].rpartition(".")[2]: module["path"] for module in settings("modules.json")}
    if "Pooling" not in folders:
        return {}
    pooling = json.loads(get(f"{folders['Pooling']}/config.json").read_bytes())
    # Older files have a flag for each mode, such as "pooling_mode_cls_token".
    flagged = [name.split("_")[2] for name, chosen in pooling.items() if name.startswith("pooling_mode_") and chosen]
    mode, prompts = str(pooling.get("pooling_mode", "+".join(flagged))), settings("config_sentence_transformers.json")
    prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
    unknown = sorted(folders.keys() - {"Transformer", "Pooling", "Normalize"})
    unknown += [f"{mode} pooling"] * (mode not in _POOLINGS)
    unknown += ["pooling without the prefix"] * bool(prefix and not pooling.get("include_prompt", True))
    if unknown:
        raise InputError(f"This sentence encoder has {listed(unknown)}, which metamed cannot run. Name another.")
    lower_case = {"lower_case": True} if settings("sentence_bert_config.json").get("do_lower_case") else {}
    return {"pooling": mode, "prefix": prefix} | lower_case


def _current_name(name: str) -> str:
    """A weight's name in today's `BertModel`. Google's own files call those of a layer norm gamma and beta."""
    return name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
