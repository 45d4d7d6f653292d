"""For each class, the share of its examples that have each term. Most are 0, so they are kept sparse."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from metamed.encoders.phenotypes import Phenotypes

DESCRIPTION = 2.0  # How many patients a profile with frequencies counts as.
_LEVELS = 255  # A share's root is kept as one byte.
_ASKED = 0.5  # A paper looks for the signs of the disease that it is about, so those that it excludes tell of it too.
# Packed profiles have an entry for each term and class with a proportion above 0, in the order of the terms. Their
# tensors are: where each term's entries start; each entry's class, and its five roots; and each class's examples.
PACKED = ("starts", "classes", "roots", "counts")

Matrix = TypeVar("Matrix", sparse.csr_array, Tensor)


class Proportions(NamedTuple):
    """Five proportions of a class's examples, `[classes, terms]` each.

    Attributes:
        have: Those with the term, or with one below it.
        named: Those that name this very term.
        asked: The patients in whom it, or one below it, was looked for and not found.
        lack: The patients who are said to lack this very term.
        denied: Those patients, and a profile that says NOT.
    """

    have: sparse.csr_array
    named: sparse.csr_array
    asked: sparse.csr_array
    lack: sparse.csr_array
    denied: sparse.csr_array


class Profiles(NamedTuple):
    """The sparse `proportions` of some classes, and the `counts [classes]` of examples behind them."""

    proportions: Proportions
    counts: np.ndarray

    @classmethod
    def of(cls, encoder: Phenotypes, inputs: Tensor, y: Tensor) -> "Profiles":
        """The profiles of prepared examples and their labels `[n, classes]`, which may be sparse."""
        rows, indices, frequencies, described = (each.cpu().numpy() for each in encoder.signs(inputs))
        distinct = np.unique(indices)
        owners, above, _ = (each.cpu().numpy() for each in encoder.lineage(inputs.new_tensor(distinct)))
        upwards = _matrix(1, distinct[owners], above, (encoder.width, encoder.width))
        examples = partial(_matrix, rows=rows, columns=indices, shape=(len(inputs), encoder.width))

        def any_below(values: np.ndarray) -> sparse.csr_array:
            """The chance of at least one of the terms below, were they independent."""
            return -(examples(np.log1p(values * (1e-6 - 1))) @ upwards).expm1()

        weights = np.ones(len(inputs))
        weights[rows[described]] = DESCRIPTION
        labels = y.detach().cpu().float().to_sparse().coalesce()
        example, label = labels.indices().numpy()
        members = _matrix(labels.values().numpy() * weights[example], label, example, tuple(y.shape[::-1]))
        denied = frequencies == 0
        lack = denied & ~described
        parts = any_below(frequencies), examples(frequencies), any_below(lack), examples(lack), examples(denied)
        return cls.mean(members, parts)

    @classmethod
    def mean(cls, members: sparse.csr_array, proportions: Iterable[sparse.csr_array]) -> "Profiles":
        """The classes' means of rows of `proportions`. `members [classes, rows]` has each row's count of examples."""
        counts = members.sum(axis=1)
        means = sparse.diags_array(1 / counts.clip(1e-9)).tocsr() @ members
        return cls(Proportions(*(means @ each for each in proportions)), counts)

    def joined(self, other: "Profiles", indices: np.ndarray) -> "Profiles":
        """These profiles with the examples of `other`, whose classes have these `indices` here, or -1 for none."""
        classes, counts = np.r_[np.arange(len(self.counts)), indices], np.r_[self.counts, other.counts]
        rows = np.flatnonzero(classes >= 0)
        members = _matrix(counts[rows], classes[rows], rows, (len(self.counts), len(classes)))
        return self.mean(members, map(sparse.vstack, zip(self.proportions, other.proportions, strict=True)))

    def packed(self) -> dict[str, Tensor]:
        """The profiles as tensors, in the order of the terms, so that a patient's are quick to look up."""
        (classes, terms), parts = self.proportions.have.shape, [each.tocoo() for each in self.proportions]
        cells = np.concatenate([each.col.astype(np.int64) * classes + each.row for each in parts])
        keys, entries = np.unique(cells, return_inverse=True)
        roots = np.zeros((len(keys), len(parts)), np.uint8)
        for column, part in enumerate(parts):
            own, entries = np.split(entries, [part.nnz])
            roots[own, column] = (part.data.clip(0, 1) ** 0.5 * _LEVELS).round()
        starts = keys.searchsorted(np.arange(terms + 1) * classes)
        arrays = np.int32(starts), np.int32(keys % classes), roots, np.float32(self.counts)
        return dict(zip(PACKED, map(torch.from_numpy, arrays), strict=True))

    @classmethod
    def unpacked(cls, packed: Mapping[str, Tensor], some: Tensor | None = None) -> "Profiles":
        """The reverse of `packed`. Given `some`, a boolean for each class, the other classes are left at 0."""
        starts, classes, roots, counts = (packed[name].cpu().numpy() for name in PACKED)
        entries = np.arange(len(classes)) if some is None else np.flatnonzero(some.cpu().numpy()[classes])
        terms, shape = starts.searchsorted(entries, side="right") - 1, (len(counts), len(starts) - 1)
        proportions = (_matrix((each / _LEVELS) ** 2, classes[entries], terms, shape) for each in roots[entries].T)
        return cls(Proportions(*proportions), counts)


class Lookup:
    """What packed profiles hold for the terms at some `indices`."""

    def __init__(self, packed: Mapping[str, Tensor], indices: Tensor) -> None:
        starts, self._counts = packed["starts"][indices].long(), packed["counts"]
        lengths = packed["starts"][indices + 1] - starts
        terms = torch.repeat_interleave(lengths)
        entries = torch.arange(len(terms), device=terms.device) + (starts - lengths.cumsum(dim=0) + lengths)[terms]
        self._shape, self._roots = (len(indices), len(self._counts)), packed["roots"].index_select(0, entries)
        self._cells = terms * len(self._counts) + packed["classes"].index_select(0, entries)

    def entries(self, share: str) -> Tensor:
        """The roots of one of the `Proportions`, wherever any is above 0."""
        return self._roots[:, Proportions._fields.index(share)].to(self._counts.dtype) / _LEVELS

    def table(self, entries: Tensor) -> Tensor:
        """A value for each of those entries, as `[terms, classes]`."""
        return entries.new_zeros(math.prod(self._shape)).scatter_(0, self._cells, entries).view(self._shape)

    def roots(self, share: str) -> Tensor:
        return self.table(self.entries(share))

    def mentioned(self) -> Tensor:
        """The roots of `mentioned`."""
        return self.table(mentioned(self.entries("have").square(), self.entries("asked").square()).sqrt())


def mentioned(have: Matrix, asked: Matrix) -> Matrix:
    """How much a class's examples speak of a term, whether they have it or not."""
    return have + _ASKED * asked


def _matrix(
    values: np.ndarray | int, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> sparse.csr_array:
    data = np.broadcast_to(np.float32(values), rows.shape)
    kept = data != 0
    return sparse.csr_array((data[kept], (rows[kept], columns[kept])), shape=shape)
