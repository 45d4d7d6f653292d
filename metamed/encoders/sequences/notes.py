"""Notes as vectors: their words by hashing, their meaning by a sentence encoder, or both."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.encode import Inputs, encode, preload
from metamed.backbones.layout import Layout, Part
from metamed.backbones.sentences import DEFAULT_SENTENCES, Sentences, published
from metamed.core.registry import register
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.summaries import Summary, SummaryMetadata
from metamed.nn.functional import unit
from tasksets.cohort import Cohort
from tasksets.inputs.sequences.notes import Notes

# In scripts that have no spaces, each sign counts as a word. Bare numbers, such as dates and ids, count as none.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_](?:(?![{_UNSPACED}])[^\W_])*")
_STEM, _PAIRS = 6, 0.1  # The letters of a word that count, and the weight of a pair of words against one word.
_BUCKETS = 8192
_MOST_WORDS_TO_EXPLAIN = 100


@dataclass(frozen=True)
class TextMetadata(SummaryMetadata):
    """The parts' lengths, and the `recipe` of the sentence encoder if there is one: see `Sentences`."""

    recipe: dict[str, Any] = field(default_factory=dict)


@register("text")
class Text(Summary):
    """A note's words and pairs of words, hashed and weighed by their rarity, beside a sentence encoder's mean over all
    of its passages. The two are whitened together, and their weights are meta-learned.

    Args:
        sentences: A BERT sentence encoder: its name on the Hugging Face hub, or a folder with its files.
        shrinkage: See `Whitening`.
    """

    kinds = ("text",)
    uses: ClassVar[tuple[str, ...]] = ("words", "sentences")
    metadata: TextMetadata = TextMetadata()
    rarity: Tensor  # A weight for each number of a summary: a bucket's inverse document frequency, or else 1.

    def __init__(self, *, sentences: str = DEFAULT_SENTENCES, shrinkage: float = 0.01) -> None:
        super().__init__(shrinkage, "rarity")
        self._sentences = str(sentences)
        self.reader: Any = None  # The `Sentences`, once they are loaded.
        self.settings["sentences"] = ""  # A model file holds the weights, and no path.

    def initialise(self, cohort: Cohort) -> TextMetadata:
        recipe = {}
        if "sentences" in self.uses:
            self.reader = published(self._sentences, self.rarity.device)
            recipe = self.reader.network.recipe
        return TextMetadata([extractor.layout.width for extractor in self._extractors], recipe)

    def build(self) -> None:
        super().build()
        if self.metadata.recipe and self.reader is None:
            self.reader = Sentences.of(self.metadata.recipe)

    @property
    def view_widths(self) -> tuple[int, ...] | None:
        """The words and the sentences."""
        return tuple(self.metadata.parts) if len(self.uses) > 1 else None

    @property
    def _extractors(self) -> list[Extractor]:
        return [_Words() if name == "words" else self.reader.passages for name in self.uses]

    def summarise(self, cohort: Cohort) -> Tensor:
        return torch.cat([encode(cohort, extractor) for extractor in self._extractors], dim=1)

    def preload(self, cohort: Cohort) -> None:
        for extractor in self._extractors:
            preload(cohort, extractor)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """Each distinct word; or each sentence of a long note, if the sentence encoder has to read every copy."""
        text = sample.source.load(sample.rows[0])
        spans = [(each[0].casefold(), *each.span()) for each in _WORD.finditer(text)]
        if not spans or ("sentences" in self.uses and len({name for name, *_ in spans}) > _MOST_WORDS_TO_EXPLAIN):
            spans = [(each[0].strip(" ,"), *each.span()) for each in re.finditer(r".+?(?:[.!?;](?=[\s,])|。|$)", text)]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(name for name, *_ in spans))}

        def cut(removed: Sequence[bool]) -> str:
            edges = [0, *(edge for name, *span in spans if removed[numbers[name]] for edge in span), len(text)]
            return " ".join("".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)).split())

        def without(removed: Tensor) -> Tensor:
            copies = Inputs(Notes(map(cut, removed.tolist())), range(len(removed)))
            return torch.cat([encode(copies, extractor, disk=False) for extractor in self._extractors], dim=1)

        return Occlusion(list(numbers), without)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self.rarity = torch.ones_like(inputs[0])
        if "words" in self.uses:
            counts = (inputs[:, :_BUCKETS] >= 1).sum(dim=0)
            self.rarity[:_BUCKETS] = ((len(inputs) + 2) / (counts + 1)).log()
        super().fit(inputs, labels)

    def scaled(self, inputs: Tensor) -> Tensor:
        """Each part at unit length, so that a note's length does not count."""
        parts = (inputs * self.rarity if self.rarity.numel() else inputs).split(self.metadata.parts, dim=1)
        return torch.cat(list(map(unit, parts)), dim=1) / len(parts) ** 0.5

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.scaled(inputs)


@register("text-ngrams")
class _NGrams(Text):
    uses = ("words",)


@register("text-sentences")
class _Meaning(Text):
    uses = ("sentences",)


class _Words(Extractor):
    """How often the words and pairs of each bucket occur in a note, on a logarithmic scale."""

    key, on_disk = f"words {_STEM} {_PAIRS}", False
    layout = Layout(words=Part((_BUCKETS,)))

    def load(self, source: Notes, row: int) -> Tensor:
        words = np.fromiter(map(_hashed, _WORD.findall(source.load(row).casefold())), np.int64)
        pairs = (words[:-1] * 40_503 + words[1:]) >> 8
        single, paired = (
            np.bincount(each % _BUCKETS, minlength=_BUCKETS).astype(np.float32) for each in (words, pairs)
        )
        return torch.from_numpy(np.log2(1 + single) + _PAIRS * np.log2(1 + paired))[None]

    def __call__(self, pieces: Tensor) -> Parts:
        return {"words": pieces}


@lru_cache(2**16)
def _hashed(word: str) -> int:
    return zlib.crc32(word[:_STEM].encode())
