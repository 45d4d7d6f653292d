"""Teaching an encoder's pooling of patch tokens on episodes, before the learner's own steps.

It is frozen afterwards. So every learner and type of label gets short vectors, and none pays for the tokens.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.algebra import left_out_scores, unit
from metamed.core.modules import seeded
from metamed.encoders.pictures.pooling import LEARNED, TokenPooling, attend
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.learners.base import Learner, balanced_sample
from metamed.training.auxiliary import Auxiliary
from metamed.training.loop import Trainer
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_MOST_PICTURES = 2000  # Their reduced tokens are held in memory, at 100 kB each.
_WAYS, _PICTURES, _TOKENS = 6, 30, 96  # Of an episode; the tokens are drawn from each picture.
_DROPPED = 0.9  # The share of the features that an episode goes without, or a few classes would need only a few.
_LR = 3e-3
_WEIGHTS = (1.0, 1.0)  # Of the pooling's two vectors, after very many classes.
STEPS_A_STEP, MOST_STEPS = 5, 500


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

    def __post_init__(self) -> None:
        self.cohort = balanced_sample(self.cohort, _MOST_PICTURES)

    def teach(self, part: Cohort, steps: int) -> None:
        """Go on for so many steps, on those of the cohort's rows that are in `part`."""
        rows = np.flatnonzero(np.isin(self.cohort.rows, part.rows))

        def teach(encoder: Pretrained, pictures: Cohort) -> None:
            pooling, seed = encoder.pooling, self.seed + self.steps
            if id(pooling) not in self._reduced:
                self._reduced[id(pooling)] = _reduced_tokens(encoder, pictures, seed)
            task = _Task(pooling, self._reduced[id(pooling)], self, rows).to(pooling.basis.device)
            Trainer(task, task.draw, [{"params": list(task.parameters()), "lr": _LR}], steps, 1, seed).train()
            # What two classes teach is too narrow to help others, so the fixed vectors then keep most of the weight.
            pooling.keep(dict(task.learned), [each * (task.outputs - 1) / (task.outputs + 1) for each in _WEIGHTS])
            self.steps += steps

        if steps and len(rows) > 3:
            before = self.steps
            self.learner.encoder.teach_pooling(self.cohort, teach)
            if self.steps > before:  # The vectors may have grown longer.
                with seeded(self.seed):
                    self.learner.build_for(self.learner.encoder.prepare(part.take([0, -1])))


def _reduced_tokens(encoder: Pretrained, pictures: Cohort, seed: int) -> Tensor:
    """Of all the pictures, `[n, positions, rank]`. A pooling that is new to teaching first finds its directions."""
    pooling = encoder.pooling

    def batches(rows: Rows) -> list[Cohort]:
        return [pictures.take(some) for some in np.array_split(rows, -(-len(rows) // 16))]

    with seeded(seed), torch.no_grad():
        if not pooling.taught:
            shares, drawn = (-2 * pooling.radii).exp(), []
            for some in batches(np.random.permutation(len(pictures))[:200]):
                places = torch.multinomial(shares.expand(len(some), -1), 80, replacement=True)
                drawn.append(encoder.patch_tokens(some).flatten(1, 2)[torch.arange(len(some))[:, None], places])
            pooling.start(torch.cat(drawn).flatten(0, 1))
        whole = torch.empty(len(pictures), len(pooling.radii), pooling.rank, dtype=torch.float16)
        for some, place in zip(
            parts := batches(np.arange(len(pictures))), whole.split([*map(len, parts)]), strict=True
        ):
            place.copy_(pooling.reduced(encoder.patch_tokens(some)))
    return whole


class _Task(nn.Module):
    """Each picture of an episode is a query of ridge regression on the others, which are all of other patients."""

    def __init__(self, pooling: TokenPooling, reduced: Tensor, teacher: PoolingTeacher, rows: Rows) -> None:
        super().__init__()
        self.learned = nn.ParameterDict({name: pooling.get_buffer(name).float().clone() for name in LEARNED})
        self.log_scale = nn.Parameter(torch.tensor(2.0))
        self.reduced, self.radii, self.auxiliary = reduced, pooling.radii, teacher.auxiliary
        self.cohort = cohort = teacher.cohort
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
        vectors = attend(self.learned, tokens, self.radii[places].to(device))[0]  # type: ignore[arg-type]
        vectors = unit((vectors - vectors.mean(dim=0)) * (torch.rand(vectors.shape[1]) >= _DROPPED).to(device))
        if self.y is None:
            classes = torch.from_numpy(pd.factorize(self.strata[rows])[0]).to(device)
            scores = left_out_scores(vectors, functional.one_hot(classes).float())
            loss = functional.cross_entropy(self.log_scale.exp() * scores, classes)
        else:
            y = (self.y[rows] / self.y.std(dim=0).clamp(min=1e-6)).to(device)
            loss = functional.mse_loss(left_out_scores(vectors, y), y)
        return loss + self.auxiliary.loss(vectors, self.cohort.take(rows)) if self.auxiliary else loss
