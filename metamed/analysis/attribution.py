"""Which parts of an input count for its answer."""

import statistics
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.analysis.heat_maps import Explanation, Pixels
from metamed.core.modules import device_of, ordinary_autograd
from metamed.encoders.occlusion import Occlusion, named_squares
from metamed.scorers import Scorer
from metamed.scorers.options import refuse_unknown
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import PictureSource

_USUAL_GRID = 6


class Model(Protocol):
    """What explanations use of a predictor."""

    @property
    def scorer(self) -> Scorer: ...
    def probabilities(self, scores: Tensor) -> Tensor: ...


def explanations(predictor: Model, cohort: Cohort, grid: int | None, label: str | None = None) -> Iterator[Explanation]:
    """Each input's explanation: from one pass through its tokens if it has them and no `grid` is asked for.

    Otherwise it is by occlusion (Zeiler and Fergus, 2014), which asks nothing of the learner or the network.
    """
    scorer = predictor.scorer
    if label is not None:
        refuse_unknown("class", [label], scorer.classes)
    for row in range(len(cohort)):
        scores = scorer.scores(sample := cohort.take([row]))
        if label is not None:
            output = scorer.classes.index(label)
        else:
            output = int(predictor.probabilities(scores).argmax()) if len(scorer.classes) > 1 else 0
        parts = scorer.encoder.occlusion(sample, _USUAL_GRID if grid is None else grid)
        if grid is not None and (parts.picture is None or not isinstance(sample.source.main, PictureSource)):
            raise InputError("grid= cuts a picture into squares, and these inputs are not pictures. Leave it out.")
        if grid is None and (by_token := _token_weights(scorer, sample, output)) is not None:
            parts = parts._replace(**named_squares(*by_token.shape))
            weights = by_token.flatten()
        else:
            weights = _weights(scorer, parts, scorer.target.centred(scores)[0, output], output)
        named = pd.Series(weights.double().numpy(), pd.Index(parts.names, dtype="str", name="part"), name="weight")
        yield Explanation(scorer.classes[output], named, parts.picture, parts.boxes)


def _token_weights(scorer: Scorer, sample: Cohort, output: int) -> Tensor | None:
    """Each token's part `[h, w]` of the score's fall if all tokens were the picture's mean token.

    The gradient says where the score comes from. But vectors are normalised, so that of a sure answer misses most of
    the fall, and may have the wrong sign. What it misses is therefore shared out, by the size of each token's part.
    """
    with ordinary_autograd(device_of(scorer.learner)):
        if (found := scorer.encoder.feature_maps(sample)) is None:
            return None
        maps = [each.detach().requires_grad_() for each in found]
        flat = [each.mean(dim=(2, 3), keepdim=True).expand_as(each) for each in found]
        prepared = torch.cat([scorer.encoder.prepare_maps(each) for each in (maps, flat)])
        score, flat_score = scorer.target.centred(scorer.logits(prepared))[:, output]
        if not score.requires_grad:
            return None
        gradients = torch.autograd.grad(score, maps, materialize_grads=True)
    grid: Any = statistics.median_low([each.shape[2:] for each in maps])
    total = torch.zeros(())
    for tokens, mean, gradient in zip(found, flat, gradients, strict=True):
        falls = (gradient * (tokens - mean)).nan_to_num(0, 0, 0).sum(dim=1).cpu()  # A root has no gradient at 0.
        total = total + functional.adaptive_avg_pool2d(falls, grid)[0] * falls.numel() / grid.numel()
    missed = (score - flat_score).item() - total.sum()
    return total + missed * total.abs() / total.abs().sum().clamp(min=1e-12)


def _weights(scorer: Scorer, parts: Occlusion, whole: Tensor, output: int) -> Tensor:
    if not len(parts.names):
        return torch.empty(0)
    indices = torch.arange(len(parts.names))
    removed = ((some[:, None] == indices) != parts.alone for some in indices.split(scorer.learner.batch_rows))
    leads = scorer.target.centred(torch.cat([scorer(parts.without(each)) for each in removed]))[:, output]
    return leads if parts.alone else whole - leads


def regions(predictor: Model, cohort: Cohort, grid: int) -> Pixels:
    """The explanations of single pictures, as `[n, grid, grid]`."""
    cohort.source.as_pictures("Regions")
    maps = []
    for place, each in enumerate(explanations(predictor, cohort, grid)):
        if each.picture is None or len(each.picture) > 1:
            raise InputError(f"Input {place} is not a single picture, which regions are for. Use explain.")
        maps.append(each.weights.iloc[: grid**2])
    return np.array(maps, np.float32).reshape(len(cohort), grid, grid)


def instance_scores(scorer: Scorer, cohort: Cohort) -> list[Any]:
    """For each bag, the scores `[instances, outputs]` that each instance would get as a bag of its own.

    Where the instances have places, as a slide's tiles do, that is a DataFrame with those as its index.
    """
    batches, places = scorer.encoder.prepare_instances(cohort)
    scores = scorer.target.centred(torch.cat(list(map(scorer, batches)))).double()
    parts = scores.split([each if isinstance(each, int) else len(each) for each in places])
    return [
        part.numpy() if isinstance(where, int) else pd.DataFrame(part.numpy(), where, scorer.classes)
        for part, where in zip(parts, places, strict=True)
    ]
