"""Rows of a table as vectors."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import device_of
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.ranges import Mask, Ranges, Values, are_codes, distinct_values
from metamed.nn.fitted import Fitted
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.views import View
from tasksets.inputs.arrays import ArraySource
from tasksets.inputs.table import TableRows, TableSchema, column_types
from tasksets.sheets.columns import matching_all
from tasksets.sheets.values import ColumnType

_MOST_CATEGORIES = 100
_FEW_CATEGORIES = 10  # Among more, one that a single row has is likelier a name than a kind.
_PATIENTS_TO_NAME = 5
# Of ridge regression on standardised columns. It is about that of a logistic regression with C=0.1, whose prior on a
# column's effect does not depend on how many columns there are.
_PENALTY = 45


@dataclass(frozen=True)
class TableMetadata:
    """The columns that a `Tabular` reads. All is empty until it has seen data.

    Attributes:
        columns: Each column's name and type, in the order of prepared inputs.
        categories: For each column of categories, those that may be named, since several patients share each.
        unfilled: The columns that were left out because they were empty. Later examples may fill them.
        cap: The most standard deviations that a number counts for.
    """

    columns: dict[str, ColumnType] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    unfilled: list[str] = field(default_factory=list)
    cap: float = 5.0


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
    estimates, fits_on_support, keeps_inputs = True, True, False
    baseline_name = "standardised columns"
    lr, inner_lr, steps = 3e-3, 0.1, 200
    metadata: TableMetadata = TableMetadata()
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
    def columns(self) -> dict[str, ColumnType]:
        """Each column's name, and whether it is a "number" or a "category"."""
        return self.metadata.columns

    @property
    def _categorical(self) -> Mask:
        return np.array([kind == "category" for kind in self.columns.values()], bool)

    def setup(self, cohort: Cohort) -> None:
        if not self.columns:
            unfilled = cohort.source.unfilled if isinstance(cohort.source, TableRows) else []
            self.metadata = TableMetadata(column_types(self.frame(cohort)), unfilled=list(unfilled))
            self._name_categories(cohort)
            self._choose_features(self.prepare(cohort).numpy())
        # A penalty only steadies the order of classes, but it would pull a predicted number towards the mean.
        self.ridge_penalty = max(0.5, _PENALTY / len(self.columns)) if _has_classes(cohort) else 0.5

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        if earlier is not None:
            if _has_classes(support):
                self.check_ranges(self.prepare(support), torch.tensor(support.column("label").factorize()[0]))
            if isinstance(support.source, TableRows):
                self._add_columns(support.source.columns)
                self._name_categories(support)
        inputs = super().setup_from_support(support, earlier)
        self._choose_features(inputs.numpy())
        self._standardise(inputs)
        self.units.fit(inputs.numpy(), self._categorical, training=False)
        return inputs

    def _add_columns(self, found: dict[str, ColumnType]) -> None:
        """Take in the columns that earlier examples left empty, if they are among those `found` in new ones."""
        matches = matching_all(self.metadata.unfilled, found)
        columns = self.columns | {name: found[own] for name, own in matches.items() if own}
        self.metadata = replace(
            self.metadata, columns=columns, unfilled=[name for name in matches if not matches[name]]
        )
        if isinstance(self.schema, TableSchema):
            self.schema = replace(self.schema, columns=columns)

    def _name_categories(self, cohort: Cohort) -> None:
        """Record the categories that messages may name, as several of these patients are known to share each."""
        if cohort.has_column("patient") and cohort.reading.patients_known:
            named, patients = dict(self.metadata.categories), cohort.column("patient")
            for name, column in self.frame(cohort).loc[:, self._categorical].items():
                counts = patients.groupby(column).nunique().nlargest(_FEW_CATEGORIES)
                named[name] = sorted({*counts.index[counts >= _PATIENTS_TO_NAME], *named.get(name, ())})
            self.metadata = replace(self.metadata, categories=named)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        """Both batches as one. Rows that were prepared before a column was added get a gap there."""
        width = max(first.shape[1], second.shape[1])
        return torch.cat([functional.pad(x, (0, width - x.shape[1]), value=torch.nan) for x in (first, second)])

    def _choose_features(self, inputs: Values) -> None:
        features: list[tuple[int, float]] = []
        for index, categorical in enumerate(self._categorical):
            values, counts = distinct_values(inputs[:, index])
            if categorical:
                commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
                kept = values[commonest][(counts[commonest] > 1) | (len(values) <= _FEW_CATEGORIES)]
                levels = kept.tolist() or [-1]  # No digest is -1: a column with nothing to tell gets a feature of 0s.
            elif are_codes(values) and 2 < len(values) <= counts.sum() / 10:
                levels = [np.nan, *values[counts > 1]]
            else:
                levels = [np.nan]
            features += [(index, level) for level in levels]
        table = torch.tensor(features, dtype=torch.float32, device=device_of(self))
        self.sources, self.levels = table[:, 0].long(), table[:, 1].clone()
        self.mean, self.scale = torch.zeros_like(self.levels), torch.ones_like(self.levels)
        self.log_weights = nn.Parameter(self.levels.new_zeros(len(self.columns)))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if not self.columns:
            self.log_weights = nn.Parameter(torch.empty_like(state[prefix + "log_weights"]))
        super()._load_from_state_dict(state, prefix, *rest)

    def frame(self, cohort: Cohort) -> pd.DataFrame:
        """The cohort's values in this encoder's columns: float64 for numbers, and text for categories."""
        self.check_kind(cohort)
        if isinstance(cohort.source, TableRows):
            return cohort.source.dated_as(self.schema).select(cohort.rows, self.columns or cohort.source.columns)
        assert isinstance(cohort.source, ArraySource)
        values = cohort.source.batch(cohort.rows)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or (self.columns and (values.shape[1] != len(self.columns) or self._categorical.any())):
            wanted = f"the model's {len(self.columns)} columns" if self.columns else "vectors"
            raise InputError(f"Inputs of the shape {values.shape[1:]} are not {wanted}. Give one row a sample.")
        return pd.DataFrame(values, columns=list(self.columns) or None).rename(columns=str)

    def _coded(self, frame: pd.DataFrame) -> Tensor:
        """`[n, columns]`: numbers as they are, categories by their digests, NaN where missing."""
        values, categorical = np.empty(frame.shape, np.float32), self._categorical
        codes, found = pd.factorize(frame.loc[:, categorical].to_numpy(object).ravel())
        digests = np.array([*map(category_digest, found), np.nan])
        values[:, categorical] = digests[codes].reshape(len(frame), categorical.sum())
        values[:, ~categorical] = frame.loc[:, ~categorical]
        return torch.from_numpy(values)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if views:
            raise InputError("Rows of a table cannot be augmented as pictures are. Leave the augmentation out.")
        return self._coded(self.frame(cohort))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The row's columns, each of which is removed by leaving it blank."""
        frame = self.frame(sample)
        row, cells = self._coded(frame), frame.iloc[0].items()
        names = [f"{name} = {'missing' if pd.isna(v) else v if isinstance(v, str) else f'{v:g}'}" for name, v in cells]
        return Occlusion(names, lambda removed: row.where(~removed, torch.nan))

    def _features(self, inputs: Tensor) -> Tensor:
        """Numbers and indicators `[n, features]`, NaN where their column is missing."""
        values = inputs[:, self.sources]
        return torch.where(self.levels.isnan() | values.isnan(), values, (values == self.levels).to(values))

    def _standardise(self, inputs: Tensor) -> None:
        features = self._features(inputs.to(self.levels)).cpu().double()  # Not every device has float64.
        mean = features.nanmean(dim=0)
        deviation = (features - mean).square().nanmean(dim=0).sqrt()
        # A constant or empty column has told us nothing, so it counts for nothing.
        scale = (1 / deviation).where(self.levels.cpu().isnan(), 1).where(deviation > 0, 0)
        # Its mean may be the value of the only patient who has one.
        self.mean, self.scale = mean.where(deviation > 0, 0).to(self.levels), scale.to(self.levels)
        # Few rows understate a deviation. None of them can lie further out than this, so no new row counts for more.
        self.metadata = replace(self.metadata, cap=float(np.clip((len(inputs) - 1) ** 0.5, 3, 5)))

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self._standardise(inputs)
        self.units.fit(inputs.numpy(force=True), self._categorical, training=True)
        self.note_examples(inputs, labels)

    def note_examples(self, inputs: Tensor, labels: Tensor) -> None:
        """Record each column's importance, which is the variance of its features between the classes."""
        vectors = pd.DataFrame(self.plain_vectors(inputs.to(self.levels)).numpy(force=True))
        if len(means := vectors.groupby(labels.numpy(force=True)).mean()) > 1:
            self.units.weigh(inputs.numpy(force=True), np.bincount(self.sources.tolist(), weights=means.var()))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        said, names = [], list(self.columns)
        for index, fault in self.units.faults(inputs.numpy(force=True), labels):
            common = listed(self.metadata.categories.get(names[index], ()))
            said.append(f'Column "{names[index]}" {fault}' + (f", such as {common}." if common else "."))
        if said:
            raise InputError(
                f"{' '.join(said[:12])} Convert to the units and codes of the earlier data, or empty the cells to "
                "count them as missing. If the values are right, show such a case in the support set, beside ordinary "
                "ones."
            )

    def widen_ranges(self, inputs: Tensor) -> None:
        self.units.widen(inputs.numpy(force=True))

    def strange_values(self, cohort: Cohort) -> list[str]:
        """For each row, a sentence that names its columns whose values are out of range, or ""."""
        strange = self.units.outside(self.prepare(cohort).numpy())
        return self._naming(strange, "Unlike any value seen before, so check the units and codes: {}.")

    def doubts(self, cohort: Cohort) -> list[str]:
        values = self.prepare(cohort).numpy()
        gaps = self._naming(self.units.lacking(values), "Empty, though the answer rests on it: {}.")
        sentences = zip(np.isnan(values).all(axis=1), self.strange_values(cohort), gaps, strict=True)
        return ["Every column is empty." if blank else f"{strange} {gap}".strip() for blank, strange, gap in sentences]

    def _naming(self, cells: Mask, sentence: str) -> list[str]:
        """For each row, the sentence with the names of its marked `cells [n, columns]`, or "" if it has none."""
        names = np.array(list(self.columns))
        return [sentence.format(listed(names[row], 5)) if row.any() else "" for row in cells]

    def expected(self) -> dict[str, dict[str, Any]]:
        """What a form can suggest for each column: its `choices`, or the `low` and `high` ends of its usual range.

        A range is two standard deviations either side of the mean, so that neither end is a patient's value.
        """
        found: dict[str, dict[str, Any]] = {name: {} for name in self.columns}
        names, is_number = list(self.columns), self.levels.isnan() & (self.scale > 0)
        numbers = (each[is_number].tolist() for each in (self.sources, self.mean, self.scale))
        for index, mean, scale in zip(*numbers, strict=True):
            codes = self.units.metadata.codes.get(str(index)) or self.levels[self.sources == index][1:].tolist()
            if codes or math.isclose(mean * (1 - mean) * scale**2, 1, rel_tol=1e-4):  # The variance of 0s and 1s.
                found[names[index]] = {"choices": [f"{code:g}" for code in codes or (0, 1)]}
            else:
                digits = math.ceil(math.log10(scale))
                low = max(mean - 2 / scale, 0 if mean > 0.5 / scale else -math.inf)  # Most amounts are never negative.
                found[names[index]] = {"low": round(low, digits), "high": round(mean + 2 / scale, digits)}
        return found | {name: {"choices": some} for name, some in self.metadata.categories.items() if some}

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return ((self._features(inputs) - self.mean) * self.scale).nan_to_num()

    def forward(self, inputs: Tensor) -> Tensor:
        vectors = (
            self.plain_vectors(inputs).clamp(-self.metadata.cap, self.metadata.cap)
            * self.log_weights.exp()[self.sources]
        )
        return vectors * (4 / len(self.sources) ** 0.5) if self.network is None else self.network(vectors)


def category_digest(category: str) -> int:
    """A hash of the category in 24 bits, which float32 holds exactly."""
    return int.from_bytes(hashlib.sha256(category.casefold().encode()).digest()[:3])


def _has_classes(cohort: Cohort) -> bool:
    """Whether its labels are classes or findings. A bag's instances have no labels."""
    return cohort.has_column("label") and bool(cohort.classes)
