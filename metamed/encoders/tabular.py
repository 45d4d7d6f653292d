"""Rows of a table as vectors."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metamed.core.modules import device_of
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.ranges import Mask, Ranges, Values
from metamed.nn.fitted import Fitted
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.views import View
from tasksets.inputs.arrays import ArraySource
from tasksets.inputs.table import TableRows

_MOST_CATEGORIES, _MOST_CODES = 100, 8
_FEW_CATEGORIES = 10  # Among more, one that a single row has is likelier a name than a kind.
_PATIENTS_TO_NAME = 5


@register("table")
class Tabular(Encoder, Fitted):
    """Standardises numbers, gives categories an indicator each, and meta-learns a weight per column.

    A column of a few whole numbers may be a count or a code, so it enters both ways. A missing value becomes the
    training mean and gets no indicator, since what is left blank tells more of the hospital than of the patient.
    A category is known by a short digest of its text, which keeps anyone's name or note out of a model file.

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
    def fits_on_support(self) -> bool:
        return True

    @property
    def columns(self) -> dict[str, Any]:
        """Each column's name, and whether it is a "number" or a "category"."""
        return self.facts["columns"]

    @property
    def _categorical(self) -> Mask:
        return np.array([kind == "category" for kind in self.columns.values()], bool)

    def setup(self, cohort: Cohort) -> None:
        if not self.facts:
            frame = self.frame(cohort)
            types = {name: "number" if dtype.kind == "f" else "category" for name, dtype in frame.dtypes.items()}
            self.facts = {"columns": types, "categories": _common_categories(frame, cohort)}
            self._choose_features(self._coded(frame).numpy())

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        self.setup(support)
        self.facts = self.facts | {"categories": {}}
        inputs = self.prepare(support)
        if earlier is not None:
            if _has_table(support) and support.classes:
                self.check_ranges(inputs, torch.from_numpy(pd.factorize(support.column("label"))[0]))
            inputs = self.join(earlier, inputs)
        self._choose_features(inputs.numpy())
        self._standardise(inputs.to(device_of(self)))
        self.units.fit(inputs.numpy(), self._categorical, training=False)
        return inputs

    def _choose_features(self, inputs: Values) -> None:
        features: list[tuple[int, float]] = []
        for place, (column, categorical) in enumerate(zip(inputs.T, self._categorical, strict=True)):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if categorical:
                commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
                levels = values[commonest][(counts[commonest] > 1) | (len(values) <= _FEW_CATEGORIES)]
                # No digest is -1: a column with nothing to tell still has a feature, which stays 0.
                features += [(place, level) for level in levels.tolist() or [-1]]
            else:
                coded = 2 < len(values) <= _MOST_CODES and not (values % 1).any() and counts.sum() >= 10 * len(values)
                features += [(place, level) for level in [np.nan, *(values[counts > 1].tolist() if coded else ())]]
        device = device_of(self)
        self.sources = torch.tensor([place for place, _ in features], dtype=torch.long, device=device)
        self.levels = torch.tensor([level for _, level in features], dtype=torch.float32, device=device)
        self.mean, self.scale = torch.zeros_like(self.levels), torch.ones_like(self.levels)
        self.log_weights = nn.Parameter(torch.zeros(len(self.columns), device=device))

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
        values = cohort.source.batch(cohort.rows)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or (self.facts and (values.shape[1] != len(self.columns) or self._categorical.any())):
            wanted = f"the model's {len(self.columns)} columns" if self.facts else "vectors"
            raise InputError(f"Inputs of the shape {values.shape[1:]} are not {wanted}. Give one row a sample.")
        return pd.DataFrame(values, columns=list(self.columns) if self.facts else None).rename(columns=str)

    def _coded(self, frame: pd.DataFrame) -> Tensor:
        """`[n, columns]`: numbers as they are, categories by their digests, NaN where missing."""
        values, categorical = np.empty(frame.shape, np.float32), self._categorical
        values[:, ~categorical] = frame.loc[:, ~categorical].to_numpy(np.float32)
        if categorical.any():
            cells = frame.loc[:, categorical].to_numpy(object)
            codes, found = pd.factorize(cells.ravel())
            values[:, categorical] = np.array([*map(category_digest, found), np.nan])[codes].reshape(cells.shape)
        return torch.from_numpy(values)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if views:
            raise InputError("Rows of a table cannot be augmented as pictures are. Leave the augmentation out.")
        return self._coded(self.frame(cohort))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """A column is removed by leaving it blank."""
        frame = self.frame(sample)
        row, cells = self._coded(frame), frame.iloc[0].items()
        names = [f"{name} = {'missing' if pd.isna(v) else v if isinstance(v, str) else f'{v:g}'}" for name, v in cells]
        return Occlusion(names, lambda removed: row.where(~removed, torch.nan))

    def _features(self, inputs: Tensor) -> Tensor:
        values = inputs[:, self.sources]
        return torch.where(self.levels.isnan() | values.isnan(), values, (values == self.levels).to(values))

    def _standardise(self, inputs: Tensor) -> None:
        features = self._features(inputs).cpu().double()
        mean = features.nanmean(dim=0)
        spread = (features - mean).square().nanmean(dim=0).sqrt()
        # A constant or empty column has told us nothing, so it counts for nothing.
        scale = torch.where(spread > 0, torch.where(self.levels.isnan(), 1 / spread, 1), 0)
        # Its mean may be the value of the only patient who has one.
        self.mean, self.scale = torch.where(spread > 0, mean, 0).to(inputs), scale.to(inputs)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self._standardise(inputs)
        self.units.fit(inputs.numpy(force=True), self._categorical, training=True)

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        faults = self.units.faults(inputs.numpy(force=True), None if labels is None else labels.numpy(force=True))
        names, common, said = list(self.columns), self.facts["categories"], []
        for place, fault in list(faults.items())[:12]:
            such_as = f", such as {listed(common[names[place]])}" if common.get(names[place]) else ""
            said.append(f'Column "{names[place]}" {fault}{such_as}.')
        if said:
            raise InputError(
                f"{' '.join(said)} Convert to the units and codes of the earlier data, or empty the cells to count "
                "them as missing. If the values are right, show such a case in the support set, beside ordinary ones."
            )

    def widen_ranges(self, inputs: Tensor) -> None:
        self.units.widen(inputs.numpy(force=True))

    def out_of_range(self, inputs: Tensor) -> Tensor:
        strange = torch.from_numpy(self.units.outside(inputs.numpy(force=True)).any(axis=1))
        return strange.to(inputs.device) | inputs.isnan().all(dim=1)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return ((self._features(inputs) - self.mean) * self.scale).nan_to_num()

    def forward(self, inputs: Tensor) -> Tensor:
        vectors = self.plain_vectors(inputs).clamp(-5, 5) * self.log_weights.exp()[self.sources]
        return vectors * (4 / len(self.sources) ** 0.5) if self.network is None else self.network(vectors)


def category_digest(category: str) -> int:
    """24 bits, which float32 holds exactly."""
    return int.from_bytes(hashlib.sha256(category.casefold().encode()).digest()[:3])


def _has_table(cohort: Cohort) -> bool:
    """A bag's instances have none."""
    return "patient" in cohort.take([]).table


def _common_categories(frame: pd.DataFrame, cohort: Cohort) -> dict[str, list[str]]:
    """The categories that messages may name, as several patients are known to share each."""
    text = frame.select_dtypes(exclude="number")
    if text.empty or not _has_table(cohort) or not cohort.reading.patients_known:
        return {}
    patients = pd.Series(pd.factorize(cohort.column("patient"))[0])
    counts = {name: patients.groupby(column).nunique().nlargest(_FEW_CATEGORIES) for name, column in text.items()}
    return {name: sorted(each.index[each >= _PATIENTS_TO_NAME]) for name, each in counts.items()}
