"""Teaching an encoder's pooling of patch tokens on episodes, before the learner's own steps.

It is frozen afterwards. So every learner and type of label gets short vectors, and none pays for the tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.randomness import seeded
from metamed.encoders.pictures.pooling import LEARNED, TokenPooling, attend, neighbourhood_means
from metamed.learners.base import Learner, balanced_sample
from metamed.nn.functional import class_means, left_out_scores, unit
from metamed.training.auxiliary import Auxiliary
from metamed.training.loop import Trainer
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

TokensOf = Callable[[Cohort], Tensor]
_MOST_PICTURES = 2000  # Their reduced tokens are held in memory, at 100 kB each.
_PICTURES_TO_START = 240
_WAYS, _PICTURES, _TOKENS = 6, 30, 96  # Of an episode; the tokens are drawn from each picture.
_DROPPED = 0.9  # The share of the features that an episode goes without, or a few classes would need only a few.
_LR = 3e-3
_ROOT_STEPS = 3  # A rough matrix root teaches as well.
_WEIGHTS = (0.7, 1.2, 1.0)  # Of the pooling's three vectors, after very many classes.
_WEIGHTS_ACROSS_SETS = (0.3, 0.8, 0.8)  # They describe lesions like those taught, and serve other modalities less.


@dataclass
class PoolingTeacher:
    """Teaches the learner's encoder, if it pools tokens, on parts of one `cohort`.

    Attributes:
        within: A column, such as the data set, of which an episode's rows share one value.
    """

    learner: Learner
    cohort: Cohort
    within: str | None
    seed: int
    auxiliary: Auxiliary | None = None
    steps: int = 0
    _reduced: dict[int, Tensor] = field(default_factory=dict)

    @cached_property
    def sample(self) -> Cohort:
        """The rows that it learns from."""
        return balanced_sample(self.cohort, _MOST_PICTURES)

    def steps_for(self, steps: int) -> int:
        """How many to take beside so many of the learner's. A few classes would soon be learned by heart."""
        classes = len(self.learner.target.outputs(self.sample.column("label")))
        return min(steps, 100) * min(max(classes, 4), 12)

    def teach(self, part: Cohort, steps: int) -> None:
        """Go on for so many steps, on those of the cohort's rows that are in `part`."""
        rows = np.flatnonzero(np.isin(self.sample.rows, part.rows))

        def teach(pooling: TokenPooling, tokens_of: TokensOf, pictures: Cohort) -> None:
            seed = self.seed + self.steps
            if id(pooling) not in self._reduced:
                if not pooling.taught:
                    with seeded(seed):
                        self._start(pooling, tokens_of, pictures.take(rows))
                self._reduced[id(pooling)] = _reduced_tokens(pooling, tokens_of, pictures)
            task = _Task(pooling, self._reduced[id(pooling)], self, rows).to(pooling.basis.device)
            Trainer(task, task.draw, [{"params": list(task.parameters()), "lr": _LR}], steps, 1, seed).train()
            # What two classes teach is too narrow to help others, so the fixed vectors then keep most of the weight.
            most = _WEIGHTS_ACROSS_SETS if self.within == "dataset" else _WEIGHTS
            pooling.keep(dict(task.learned), [each * (task.outputs - 1) / (task.outputs + 1) for each in most])
            self.steps += steps

        if steps and len(rows) > 3:
            before = self.steps
            self.learner.encoder.teach_pooling(self.sample, teach)
            if self.steps > before:  # The vectors may have grown longer.
                with seeded(self.seed):
                    self.learner.build_for(self.learner.encoder.prepare(part.take([0, -1])))

    def _start(self, pooling: TokenPooling, tokens_of: TokensOf, pictures: Cohort) -> None:
        """Find where the classes differ, and the principal directions of the tokens there."""
        pictures = balanced_sample(pictures, _PICTURES_TO_START)
        tokens = torch.cat([tokens_of(some) for some in _batches(pictures)])
        # Data sets differ everywhere, so across them no position is preferred.
        strata = self.learner.target.strata(pictures.column("label")) * (self.within != "dataset")
        relevance = _relevance(tokens, torch.from_numpy(strata))
        shares = (relevance - 2 * pooling.radii).exp().expand(len(tokens), -1)
        places = torch.multinomial(shares, 80, replacement=True)
        pooling.start(tokens.flatten(1, 2)[torch.arange(len(tokens))[:, None], places].flatten(0, 1), relevance)


def _batches(pictures: Cohort) -> list[Cohort]:
    return [pictures.take(rows) for rows in np.array_split(np.arange(len(pictures)), -(-len(pictures) // 16))]


def _relevance(tokens: Tensor, classes: Tensor) -> Tensor:
    """For each position of `[n, h, w, width]`, the log of the classes' variance between over that within, less what
    chance gives; smoothed, the same left and right, and 0 at the best."""
    some, count = tokens[..., ::8], int(classes.max()) + 1
    if not 2 <= count <= len(some) // 3:
        return torch.zeros(some[0, ..., 0].numel())
    some = (some - some.mean(dim=0)) / some.std(dim=(0, 1, 2)).clamp(min=1e-6)
    means = class_means(some.flatten(1), functional.one_hot(classes).float())[classes].view_as(some)
    ratio = means.square().sum(dim=(0, 3)) / (some - means).square().sum(dim=(0, 3)).clamp(min=1e-6)
    chance = (count - 1) / (len(some) - count)
    ratio = neighbourhood_means((ratio + ratio.flip(1))[None] / 2).flatten()
    ratio = (ratio - chance).clamp(min=chance)
    return (ratio / ratio.max()).log()


@torch.no_grad()
def _reduced_tokens(pooling: TokenPooling, tokens_of: TokensOf, pictures: Cohort) -> Tensor:
    """Of all the pictures, `[n, positions, rank]`."""
    batches = _batches(pictures)
    whole = torch.empty(len(pictures), len(pooling.radii), pooling.rank, dtype=torch.float16)
    for some, place in zip(batches, whole.split([*map(len, batches)]), strict=True):
        place.copy_(pooling.reduced(tokens_of(some)))
    return whole


class _Task(nn.Module):
    """Each picture of an episode is a query of ridge regression on the others, which are all of other patients."""

    def __init__(self, pooling: TokenPooling, reduced: Tensor, teacher: PoolingTeacher, rows: Rows) -> None:
        super().__init__()
        self.learned = nn.ParameterDict({name: pooling.get_buffer(name).float().clone() for name in LEARNED})
        self.log_scale = nn.Parameter(torch.tensor(2.0))
        self.reduced, self.radii, self.auxiliary = reduced, pooling.radii, teacher.auxiliary
        self.relevance = pooling.relevance
        self.cohort = cohort = teacher.sample
        target = teacher.learner.target
        labels = cohort.column("label")
        self.units, self.strata = cohort.units, target.strata(labels)
        self.y = target.encode(labels, target.outputs(labels)) if not self.strata.any() else None
        self.outputs = len(set(self.strata[rows])) if self.y is None else self.y.shape[1] + 1
        tasks = cohort.column(teacher.within).iloc[rows] if teacher.within else np.zeros(len(rows))
        groups = pd.Series(rows).groupby(np.asarray(tasks), dropna=False)
        self.tasks = [[own.to_numpy() for _, own in each.groupby(self.strata[each])] for _, each in groups]

    def draw(self, index: int) -> Rows:
        """An episode's rows. The trainer has seeded NumPy by the index."""
        strata = self.tasks[index % len(self.tasks)]
        chosen = [strata[place] for place in np.random.permutation(len(strata))[:_WAYS]]
        rows = np.concatenate([np.random.permutation(each)[: _PICTURES // len(chosen)] for each in chosen])
        apart = rows[np.unique(self.units[rows], return_index=True)[1]]
        return apart if len(apart) > 3 else rows  # Where one patient is the task, the pictures are that patient's.

    def loss(self, rows: Rows) -> Tensor:
        places, device = torch.rand(len(rows), len(self.radii)).argsort(dim=1)[:, :_TOKENS], self.log_scale.device
        tokens = self.reduced[torch.from_numpy(rows)[:, None], places].to(device).float()
        radii, relevance = self.radii[places].to(device), self.relevance[places]
        first, second, _ = attend(self.learned, tokens, radii, relevance, _ROOT_STEPS)  # type: ignore[arg-type]
        return self._loss_of(first, rows) + self._loss_of(second, rows)

    def _loss_of(self, vectors: Tensor, rows: Rows) -> Tensor:
        device = vectors.device
        vectors = unit((vectors - vectors.mean(dim=0)) * (torch.rand(vectors.shape[1]) >= _DROPPED).to(device))
        if self.y is None:
            classes = torch.from_numpy(pd.factorize(self.strata[rows])[0]).to(device)
            scores = left_out_scores(vectors, functional.one_hot(classes).float())
            loss = functional.cross_entropy(self.log_scale.exp() * scores, classes)
        else:
            y = (self.y[rows] / self.y.std(dim=0).clamp(min=1e-6)).to(device)
            loss = functional.mse_loss(left_out_scores(vectors, y), y)
        return loss + self.auxiliary.loss(vectors, self.cohort.take(rows)) if self.auxiliary else loss
