"""A picture, recording, note or slide and its row of a table, as one vector."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import device_of, evaluating
from metamed.core.registry import register
from metamed.encoders.base import Encoder, TokenReader
from metamed.encoders.choice import EncoderLike, resolved
from metamed.encoders.nested.base import Nested
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.tabular import Tabular
from tasksets.cohort import Cohort
from tasksets.common.views import View
from tasksets.inputs.nested.with_table import WithTableRows, WithTableSchema

_SHARE = 0.025  # The columns' variance over that of the inner encoder's vectors, until training finds better.
# Columns may be worth many times more or less, and a run has few steps to find that. One column's weight moves more
# slowly than that of all, since a few patients can make any one look useful.
_PACE_OF_ALL, _PACE_OF_EACH = 8, 4
_MOST_ROWS = 1000


@register("with-table")
class WithTable(Nested):
    """Joins the inner encoder's vector and the table encoder's.

    The weight of the columns together and that of each one are meta-learned, so a column that adds much to the
    pictures comes to count for more.

    Args:
        encoder: Of the pictures or other inputs; by default what suits them.
    """

    kinds = ("with-table",)
    weights: Tensor  # One for each column.

    def __init__(self, encoder: EncoderLike = None) -> None:
        super().__init__(encoder, "weights")
        self.table = Tabular()
        self.log_factors = nn.Parameter(torch.zeros(1))  # Of all columns together, and then of each.

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (saved := state.get(prefix + "log_factors")) is not None and saved.shape != self.log_factors.shape:
            self.log_factors = nn.Parameter(torch.empty_like(saved))
        super()._load_from_state_dict(state, prefix, *rest)

    def _take_after_inner(self) -> None:
        super()._take_after_inner()
        self.estimates = True

    @property
    def fits_on_support(self) -> bool:
        return True

    @property
    def batch_rows(self) -> int:
        return self.inner.batch_rows

    @property
    def view_widths(self) -> tuple[int, int]:
        """The picture and the columns."""
        return self.metadata.width, len(self.table.sources)

    def inner_cohort(self, cohort: Cohort) -> Cohort:
        return cohort.with_source(self._source(cohort).inputs)

    def _table_cohort(self, cohort: Cohort) -> Cohort:
        table = self.schema.table if isinstance(self.schema, WithTableSchema) else None
        return cohort.with_source(self._source(cohort).beside.dated_as(table))

    def _source(self, cohort: Cohort) -> WithTableRows:
        self.check_kind(cohort)
        assert isinstance(cohort.source, WithTableRows)
        return cohort.source

    def setup(self, cohort: Cohort) -> None:
        if not self.metadata.width:
            self.table.setup(self._table_cohort(cohort))
            self.log_factors = nn.Parameter(self.log_factors.new_zeros(1 + len(self.table.columns)))
            self.inner = self.settings["encoder"] = resolved(self.inner, self.inner_cohort(cohort)).train(self.training)
            self.initialise_inner(self.inner_cohort(cohort))

    def token_readers(self) -> list[TokenReader]:
        return [TokenReader(each.encoder, self.inner_cohort) for each in self.inner.token_readers()]

    @property
    def tuning(self) -> str | None:
        return self.inner.tuning

    def with_tuned_network(self, cohort: Cohort, tune: Callable[[Any, Cohort], Encoder]) -> Encoder:
        self.inner = self.settings["encoder"] = self.inner.with_tuned_network(self.inner_cohort(cohort), tune)
        return self

    def cross_fitted_parameters(self) -> list[nn.Parameter]:
        return self.inner.cross_fitted_parameters()

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        self.setup(support)
        before = (None, None) if earlier is None else self._split(earlier)
        inner = self.inner.setup_from_support(self.inner_cohort(support), before[0])
        inputs = self._joined(inner, self.table.setup_from_support(self._table_cohort(support), before[1]))
        self.weights = self._usual_weights(*self._vectors(inputs.to(device_of(self))))
        return inputs

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The prepared picture, then the row. Views change the picture alone."""
        columns = self.table.prepare(self._table_cohort(cohort))
        return self._joined(self.inner.prepare(self.inner_cohort(cohort), views), columns)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        inner, columns = zip(self._split(first), self._split(second), strict=True)
        return self._joined(self.inner.join(*inner), torch.cat(columns))

    def _joined(self, inner: Tensor, columns: Tensor) -> Tensor:
        return torch.cat([inner.flatten(1), columns.to(inner)], dim=1)

    def _split(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        inner, columns = inputs.tensor_split([-len(self.table.columns)], dim=1)
        return inner.unflatten(1, (-1, *self.metadata.shape[1:])), columns

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        inner = self.inner.occlusion(self.inner_cohort(sample), grid)
        columns = self.table.occlusion(self._table_cohort(sample), grid)

        def without(removed: Tensor) -> Tensor:
            of_inner, of_columns = removed.tensor_split([len(inner.names)], dim=1)
            # An encoder may need one of its parts. Where all are to go, the first stays.
            of_inner = of_inner & ~functional.pad(of_inner.all(dim=1, keepdim=True), (0, len(inner.names) - 1))
            return self._joined(inner.without(of_inner), columns.without(of_columns))

        return inner._replace(names=[*inner.names, *columns.names], without=without, alone=False)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        inner, columns = self._split(inputs)
        if self.inner.estimates:
            self.inner.fit(inner, labels)
        self.table.fit(columns, labels)
        self.measure_inner(inner[:2])
        # A network that has been trained beside the columns knows its training rows too well to measure them by.
        if self.inner.estimates or not self.weights.numel():
            self.weights = self._usual_weights(*self._vectors(inputs[:: len(inputs) // _MOST_ROWS + 1]))

    def _vectors(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        inner, columns = self._split(inputs)
        with evaluating(self):
            return torch.cat(list(map(self.inner, inner.split(self.batch_rows)))), self.table(columns)

    def _usual_weights(self, inner: Tensor, columns: Tensor) -> Tensor:
        of_inner, of_columns = (each.var(dim=0, correction=0).sum() + 1e-8 for each in (inner, columns))
        return (_SHARE * of_inner / of_columns).sqrt().clamp(max=1e3).repeat(len(self.table.columns))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        for encoder, part in zip((self.inner, self.table), self._split(inputs), strict=True):
            encoder.check_ranges(part, labels)

    def widen_ranges(self, inputs: Tensor) -> None:
        for encoder, part in zip((self.inner, self.table), self._split(inputs), strict=True):
            encoder.widen_ranges(part)

    def doubts(self, cohort: Cohort) -> list[str]:
        """A row with no values is ordinary here, since the picture is enough to answer from."""
        of_inner, of_columns = (
            self.inner.doubts(self.inner_cohort(cohort)),
            self.table.strange_values(self._table_cohort(cohort)),
        )
        return [" ".join(filter(None, pair)) for pair in zip(of_inner, of_columns, strict=True)]

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.inner.plain_vectors(self._split(inputs)[0])

    def baseline_vectors(self, inputs: Tensor) -> Tensor:
        inner, columns = self._split(inputs)
        rows = self.table.plain_vectors(columns)
        return torch.cat([self.inner.baseline_vectors(inner).to(rows), rows * (_SHARE / rows.shape[1]) ** 0.5], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        inner, columns = self._split(inputs)
        weights = self.weights[self.table.sources] if self.weights.numel() else _SHARE**0.5
        factors = (_PACE_OF_ALL * self.log_factors[0] + _PACE_OF_EACH * self.log_factors[1:]).exp()
        return torch.cat([self.inner(inner), self.table(columns) * weights * factors[self.table.sources]], dim=1)
