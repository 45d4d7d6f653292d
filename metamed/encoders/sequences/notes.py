"""Notes as vectors: their words by hashing, their meaning by a sentence encoder, or both."""

import math
import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.cache import FEATURES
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
_SENTENCE = re.compile(r"\S.{0,299}?(?:[.!?;](?=[\s,])|。|$)|\S.{0,299}\S{0,30}")
_STEM, _PAIRS = 6, 0.1  # The letters of a word that count, and the weight of a pair of words against one word.
_BUCKETS = 8192
# An explanation reads a copy of the note for each of its parts. These are the characters that it may read in all.
_TO_HASH, _TO_EMBED = 2_000_000, 200_000
_MOST_WORDS_TO_EMBED = 100


@dataclass(frozen=True)
class TextMetadata(SummaryMetadata):
    """How an encoder reads notes.

    Attributes:
        recipe: That of the sentence encoder, if there is one: see `Sentences`.
        marks: Whether combining marks, such as Indic vowel signs, are part of a word. Files of format 2 cut there.
    """

    recipe: dict[str, Any] = field(default_factory=dict)
    marks: bool = False


@register("text")
class Text(Summary):
    """A note's words and pairs of words, hashed and weighed by their rarity, beside a sentence encoder's mean over all
    of its passages. The two are whitened together, and their weights are meta-learned.

    Args:
        sentences: A BERT sentence encoder: its name on the Hugging Face hub, or a folder with its files.
        prefix: The text to put before each passage, such as E5's "query: ". By default, that which its files give.
        shrinkage: See `Whitening`.
    """

    kinds = ("text",)
    uses: ClassVar[tuple[str, ...]] = ("words", "sentences")
    metadata: TextMetadata = TextMetadata()
    rarity: Tensor  # A weight for each number of a summary: a bucket's inverse document frequency, or else 1.

    def __init__(
        self, *, sentences: str = DEFAULT_SENTENCES, prefix: str | None = None, shrinkage: float = 0.01
    ) -> None:
        super().__init__(shrinkage, "rarity")
        self._sentences, self._prefix = str(sentences), prefix
        self.reader: Any = None  # The `Sentences`, once they are loaded.
        self.settings["sentences"] = ""  # A model file holds the weights, and no path.

    def initialise(self, cohort: Cohort) -> TextMetadata:
        recipe = {}
        if "sentences" in self.uses:
            self.reader = published(self._sentences, self.rarity.device, self._prefix)
            recipe = self.reader.network.recipe
        return TextMetadata([extractor.layout.width for extractor in self._extractors], recipe, marks=True)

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
        return [_Words(self.metadata.marks) if name == "words" else self.reader.passages for name in self.uses]

    def summarise(self, cohort: Cohort) -> Tensor:
        return torch.cat([encode(cohort, extractor) for extractor in self._extractors], dim=1)

    def preload(self, cohort: Cohort) -> None:
        for extractor in self._extractors:
            preload(cohort, extractor)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """Each distinct word of a short note, and each sentence or run of sentences of a long one."""
        text, embeds = sample.source.load(sample.rows[0]), "sentences" in self.uses
        most = max(4, (_TO_EMBED if embeds else _TO_HASH) // len(text))
        spans = [(each[0].casefold(), *each.span()) for each in _word_pattern(self.metadata.marks).finditer(text)]
        if not 0 < len({name for name, *_ in spans}) <= (min(most, _MOST_WORDS_TO_EMBED) if embeds else most):
            spans = _passages(text, most)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(name for name, *_ in spans))}

        def cut(removed: Sequence[bool]) -> str:
            edges = [0, *(edge for name, *span in spans if removed[numbers[name]] for edge in span), len(text)]
            return " ".join("".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)).split())

        def without(removed: Tensor) -> Tensor:
            copies = Inputs(Notes(list(map(cut, removed.tolist()))), range(len(removed)))
            with FEATURES.apart():  # The copies are of no further use.
                return torch.cat([encode(copies, extractor) for extractor in self._extractors], dim=1)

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

    on_disk = False
    layout = Layout(words=Part((_BUCKETS,)))

    def __init__(self, marks: bool) -> None:
        self.key, self._word = f"words {_STEM} {_PAIRS} {marks}", _word_pattern(marks)

    def load(self, source: Notes, row: int) -> Tensor:
        words = np.fromiter(map(_hashed, self._word.findall(source.load(row).casefold())), np.int64)
        pairs = (words[:-1] * 40_503 + words[1:]) >> 8
        single, paired = (
            np.bincount(each % _BUCKETS, minlength=_BUCKETS).astype(np.float32) for each in (words, pairs)
        )
        return torch.from_numpy(np.log2(1 + single) + _PAIRS * np.log2(1 + paired))[None]

    def __call__(self, pieces: Tensor) -> Parts:
        return {"words": pieces}


@cache
def _word_pattern(marks: bool) -> re.Pattern[str]:
    """The pattern of one word. Python has no class for combining `marks`, so they are listed."""
    combining = "".join(sign for sign in map(chr, range(0x300, 0xAC00)) if unicodedata.category(sign)[0] == "M")
    letter = rf"(?:[^\W_]|[{combining}\u200c\u200d])" if marks else r"[^\W_]"
    return re.compile(rf"[{_UNSPACED}]|[^\W\d_](?:(?![{_UNSPACED}]){letter})*")


def _passages(text: str, most: int) -> list[tuple[str, int, int]]:
    """The name, start and end of each sentence; or of runs of sentences, if there are more than `most`."""
    sentences = [each.span() for each in _SENTENCE.finditer(text)]
    step = math.ceil(len(sentences) / most)
    runs = [(sentences[first][0], sentences[first : first + step][-1][1]) for first in range(0, len(sentences), step)]
    return [(text[start:end].strip(" ,")[:330], start, end) for start, end in runs]


@lru_cache(2**16)
def _hashed(word: str) -> int:
    return zlib.crc32(word[:_STEM].encode())
