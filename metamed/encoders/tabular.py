"""Rows of a table as vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metamed.core.modules import Fitted, device_of
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.base import as_floats
from metamed.encoders.ranges import UNSEEN, Ranges
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.inputs.arrays import ArraySource
from tasksets.inputs.table import TableRows

_MOST_CATEGORIES, _MOST_CODES = 100, 8


@register("table")
class Tabular(Encoder, Fitted):
    """Standardises numbers, gives categories an indicator each, and meta-learns a weight per column.

    A column of a few whole numbers may be a count or a code, so it enters both ways. A missing value becomes the
    training mean and gets no indicator, since what is left blank tells more of the hospital than of the patient.

    Args:
        network: A module to apply to the standardised rows.
    """

    kinds = ("table", "array")
    estimates, keeps_inputs = True, False
    lr, inner_lr, steps = 3e-3, 0.1, 200
    # Per feature: the column that it comes from, the value that it indicates (NaN for a number), its mean and scale.
    sources: Tensor
    levels: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, network: nn.Module | None = None) -> None:
        Fitted.__init__(self, "sources", "levels", "mean", "scale")
        self.network, self.units = network, Ranges()
        if network is not None:
            self.lr, self.steps = Encoder.lr, Encoder.steps

    @property
    def settles_on_support(self) -> bool:
        return True

    @property
    def columns(self) -> dict[str, Any]:
        """Each column's name, and whether it is a "number" or a "category"."""
        return self.facts["columns"]

    def setup(self, cohort: Cohort) -> None:
        if not self.facts:
            self._settle(self.frame(cohort))

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        frame = self.frame(support)
        if earlier is not None:
            frame = pd.concat([self._decoded(earlier), frame], ignore_index=True)
        self._settle(frame)
        inputs = self._coded(frame)
        self._standardise(inputs.to(device_of(self)))
        return inputs

    def _settle(self, frame: pd.DataFrame) -> None:
        categories: dict[str, list[str]] = {}
        features: list[tuple[int, float]] = []
        for place, (name, column) in enumerate(frame.items()):
            if column.dtype.kind == "f":
                values = np.unique(column.dropna())
                coded = 2 < len(values) <= _MOST_CODES and not (values % 1).any() and column.count() >= 10 * len(values)
                features += [(place, np.nan), *((place, value) for value in values if coded)]
            else:
                counts = column.str.casefold().value_counts().sort_index()
                categories[name] = sorted(counts.nlargest(_MOST_CATEGORIES).index)
                features += [(place, code) for code in range(len(categories[name]))]
        types = {name: "category" if name in categories else "number" for name in frame}
        self.facts, device = {"columns": types, "categories": categories}, device_of(self)
        self.sources = torch.tensor([place for place, _ in features], dtype=torch.long, device=device)
        self.levels = torch.tensor([level for _, level in features], dtype=torch.float32, device=device)
        self.mean, self.scale = torch.zeros_like(self.levels), torch.ones_like(self.levels)
        self.log_weights = nn.Parameter(torch.zeros(len(types), device=device))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        if not self.facts:
            self.log_weights = nn.Parameter(torch.empty_like(state[prefix + "log_weights"]))
        super()._load_from_state_dict(*args, **kwargs)

    def frame(self, cohort: Cohort) -> pd.DataFrame:
        self.check_kind(cohort)
        if isinstance(cohort.source, TableRows):
            return cohort.source.select(cohort.rows, self.columns if self.facts else cohort.source.columns)
        assert isinstance(cohort.source, ArraySource)
        values = as_floats(cohort.source, cohort)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or (self.facts and (values.shape[1] != len(self.columns) or self.facts["categories"])):
            wanted = f"the model's {len(self.columns)} columns" if self.facts else "vectors"
            raise InputError(f"Inputs of the shape {values.shape[1:]} are not {wanted}. Give one row a sample.")
        return pd.DataFrame(values, columns=list(self.columns) if self.facts else None).rename(columns=str)

    def _coded(self, frame: pd.DataFrame) -> Tensor:
        """`[n, columns]`: numbers as they are, categories by their place, NaN where missing."""
        for name, known in self.facts["categories"].items():
            places = pd.Index(known).get_indexer(frame[name].str.casefold())
            frame = frame.assign(**{name: np.where(frame[name].isna(), np.nan, np.where(places < 0, UNSEEN, places))})
        return torch.tensor(frame.to_numpy(np.float32))

    def _decoded(self, inputs: Tensor) -> pd.DataFrame:
        frame = pd.DataFrame(inputs.double().numpy(), columns=list(self.columns))
        for name, known in self.facts["categories"].items():
            frame[name] = frame[name].map(dict(enumerate(known))).astype("str")
        return frame

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if views:
            raise InputError("Rows of a table cannot be augmented as pictures are. Leave the augmentation out.")
        return self._coded(self.frame(cohort))

    def _features(self, inputs: Tensor) -> Tensor:
        values = inputs[:, self.sources]
        return torch.where(self.levels.isnan() | values.isnan(), values, (values == self.levels).to(values))

    def _standardise(self, inputs: Tensor) -> None:
        features = self._features(inputs).double()
        mean = features.nanmean(dim=0)
        spread = (features - mean).square().nanmean(dim=0).sqrt()
        # A constant or empty column has told us nothing, so it counts for nothing.
        scale = torch.where(spread > 0, torch.where(self.levels.isnan(), 1 / spread, 1), 0)
        self.mean, self.scale = mean.nan_to_num().to(inputs), scale.to(inputs)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self._standardise(inputs)
        self.units.fit(inputs.cpu().numpy(), self.columns, self.facts["categories"])

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        self.units.check_ranges(inputs.cpu().numpy(), None if labels is None else labels.cpu().numpy())

    def widen_ranges(self, inputs: Tensor) -> None:
        self.units.widen_ranges(inputs.cpu().numpy())

    def out_of_range(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.units.out_of_range(inputs.cpu().numpy())).to(inputs.device)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return ((self._features(inputs) - self.mean) * self.scale).nan_to_num()

    def forward(self, inputs: Tensor) -> Tensor:
        vectors = self.plain_vectors(inputs).clamp(-5, 5) * self.log_weights.exp()[self.sources]
        return vectors * (4 / len(self.sources) ** 0.5) if self.network is None else self.network(vectors)
