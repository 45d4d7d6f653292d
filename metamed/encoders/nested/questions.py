"""A picture and a question about it, as one vector."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.layout import Layout, Part
from metamed.backbones.sentences import DEFAULT_SENTENCES, Sentences, published
from metamed.core.modules import evaluating
from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.encoders.nested.attention import QuestionAttention
from metamed.encoders.nested.base import InnerSizes, Nested
from metamed.encoders.occlusion import Occlusion
from metamed.nn.layers import learned_log
from metamed.nn.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.nested.questions import Questions

_FEATURES, _REDUCED = 4096, 256


@dataclass(frozen=True)
class QuestionMetadata(InnerSizes):
    """What is needed to build the encoder's layers.

    Attributes:
        recipe: That of the sentence encoder: see `Sentences`.
        tokens: The number and the length of a picture's tokens. It is empty if the question does not attend to them.
    """

    recipe: dict[str, Any] = field(default_factory=dict)
    tokens: list[int] = field(default_factory=list)


@register("question")
class Question(Nested):
    """Encodes a picture and a question, so that a linear head can answer each kind of question in its own way.

    Two cases are alike if their questions are, and more so if their pictures are too. The vectors are random Fourier
    features of that kernel (Rahimi and Recht, 2007), whose two bandwidths are meta-learned.

    Args:
        encoder: Of the pictures; by default the default one. If it has several `tokens` a picture, as
            `Pretrained(tokens=4)` has, the question attends to them, and what it finds joins the picture's vector.
        sentences: A BERT sentence encoder: its name on the Hugging Face hub, or a folder with its files.
        refit: False keeps the statistics that `encoder` has, as it should if it is a trained learner's.
        sees: False leaves the picture out, which is the baseline to beat.
    """

    kinds = ("question",)
    metadata: QuestionMetadata = QuestionMetadata()
    waves: Tensor  # [sentence width + _REDUCED + 1, _FEATURES]
    reduction: Tensor

    def __init__(
        self, encoder: EncoderLike = None, *, sentences: str = DEFAULT_SENTENCES, refit: bool = True, sees: bool = True
    ) -> None:
        super().__init__(encoder, "waves", "reduction")
        self._sentences, self.refit, self.sees = str(sentences), refit, sees
        self.settings["sentences"] = ""  # A model file holds the weights, and no path.
        self.log_sharpness = learned_log([1.2, 0.8])  # Of the question, and of the picture.

    def setup(self, cohort: Cohort) -> None:
        if self.metadata.width:
            return
        self.reader = published(self._sentences, self.waves.device)
        self.initialise_inner(self.inner_cohort(cohort))
        rng = generator(0)
        self.waves = torch.randn(self.reader.width + _REDUCED + 1, _FEATURES, generator=rng).to(self.waves)
        self.reduction = (torch.randn(self.metadata.width, _REDUCED, generator=rng) / _REDUCED**0.5).to(self.waves)
        with evaluating(self):
            tokens = self.inner.tokens(self.inner.prepare(self.inner_cohort(cohort.take([0]))).to(self.waves))
        attended = list(tokens.shape[1:]) if self.sees and tokens.shape[1] > 1 else []
        self.metadata = replace(self.metadata, recipe=self.reader.network.recipe, tokens=attended)
        self._build_attention()

    def _build_attention(self) -> None:
        if self.metadata.tokens:
            count, width = self.metadata.tokens
            self.attention = QuestionAttention(self.reader.width, count, width, _REDUCED).to(self.log_sharpness)

    def set_extra_state(self, state: Tensor) -> None:
        super().set_extra_state(state)
        if self.metadata.recipe:
            self.reader = Sentences.of(self.metadata.recipe).to(self.log_sharpness)
        self._build_attention()

    def inner_cohort(self, cohort: Cohort) -> Cohort:
        self.check_kind(cohort)
        assert isinstance(cohort.source, Questions)
        return Cohort.bare(cohort.source.inputs, cohort.rows)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The question's vector, then the prepared picture."""
        if views:
            raise InputError("A changed picture may have another answer. Leave the augmentation out.")
        pictures = self.inner.prepare(self.inner_cohort(cohort))
        texts = [" ".join(text.split()) for text in cohort.source.beside.at(cohort.rows)]  # type: ignore[attr-defined]
        return self.layout.join({"question": self.reader(texts), "picture": pictures})

    @property
    def layout(self) -> Layout:
        return Layout(question=Part((self.reader.width,)), picture=Part(tuple(self.metadata.shape)))

    def _picture(self, inputs: Tensor) -> Tensor:
        return self.layout.split(inputs)["picture"]

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        if self.refit:  # An answer such as "yes" is no class of pictures, so they are centred and no more.
            self.inner.fit(self._picture(inputs), torch.arange(len(inputs), device=inputs.device))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        self.inner.check_ranges(self._picture(inputs))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The picture's parts. The question stays whole."""
        parts = self.inner.occlusion(self.inner_cohort(sample), grid)
        question = self.layout.split(self.prepare(sample))["question"]

        def without(removed: Tensor) -> Tensor:
            return self.layout.join({"question": question.expand(len(removed), -1), "picture": parts.without(removed)})

        return parts._replace(without=without)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        question, picture = self.layout.split(inputs).values()
        return torch.cat([question, functional.normalize(self.inner.plain_vectors(picture))], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        of_question, of_picture, phases = self.waves.split([self.reader.width, self.reduction.shape[1], 1])
        sharpness, count = self.log_sharpness.exp(), self.waves.shape[1]
        question, prepared = self.layout.split(inputs).values()
        angles = sharpness[0] * question @ of_question + 10 * phases
        if self.sees:  # A quarter of the waves see the question alone.
            picture = functional.normalize(self.inner(prepared) @ self.reduction)
            if self.metadata.tokens:
                picture = functional.normalize(picture + self.attention(question, self.inner.tokens(prepared)))
            angles = angles + functional.pad(sharpness[1] * picture @ of_picture[:, count // 4 :], (count // 4, 0))
        return angles.cos() * (LENGTH * (2 / count) ** 0.5)
