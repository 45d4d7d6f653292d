"""The verb `search`: more cases like these."""

from functools import partial

import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from metamed.adaptation.embedder import embedder
from metamed.adaptation.predictor import Predictor
from metamed.analysis.arrays import some_rows
from metamed.core import distributed
from metamed.encoders.base import Encoder
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.nn.functional import ridge, unit
from metamed.scorers.batches import TensorFunction, in_batches
from metamed.scorers.options import Device, check_cohort, check_count, refuse_unknown
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed

_SAMPLE = 1000  # So many of the archive's inputs stand for what is ordinary in it.
_AT_A_TIME = 4096
_BEST = 10
_SHRINKAGE = 0.05  # A direction that holds this share of the archive's variance counts half.


@torch.no_grad()
def search(
    examples: Cohort,
    archive: Cohort,
    learner: Learner | Predictor | str | None = None,
    *,
    top: int | None = 20,
    like: str | None = None,
    per_patient: bool = False,
    encoder: EncoderLike = None,
    window: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """The inputs of an archive that are most like the examples: each one's `row` in it and its `score`, best first.

    The archive is read a batch at a time, and under `torchrun` each process reads a share. Its labels take no part.
    A score is about 0 for an ordinary input of the archive, and about 1 for an example.

    Args:
        examples: A few cases of what is sought. They need no labels.
        learner: From `train` or `load`, of which only the encoder is used; by default an untrained one.
        top: How many to give; None for all.
        like: Where the examples are of several classes, the one that is sought. The others show what is not.
        per_patient: Give only the best input of each patient.
        encoder, window: For an untrained learner, as in `train`.
        seed: For the sample that is taken of a large archive.
        device: By default a trained learner's own, and CUDA where present for others.
    """
    check_cohort("the examples", examples)
    check_cohort("the archive", archive)
    if not examples or not archive:
        raise InputError("search needs at least one example, and an archive that is not empty.")
    if top is not None:
        check_count("top", top)
    wanted, unwanted = _sides(examples, like)
    if per_patient and not archive.reading.patients_known:
        raise InputError("per_patient needs each input's patient. Read the archive with patient=, or leave it out.")
    sample = archive.take(some_rows(len(archive), _SAMPLE, seed))
    with distributed.together():
        learner = embedder(learner, sample, encoder, window, device, seed)
        distributed.preload(learner.encoder, sample)
        score = _scoring(*(learner.embed(each) for each in (wanted, sample, unwanted) if each))
        of_inputs = partial(in_batches, learner, function=lambda inputs: score(learner.encoder(inputs)))
        own = distributed.share(range(len(archive)))
        scores = torch.empty(len(own))
        for first in tqdm(range(0, len(own), _AT_A_TIME), "Searching", disable=None, delay=1, leave=False):
            some = archive.take(own[first : first + _AT_A_TIME])
            scores[first : first + len(some)] = learner.embed(some, of_inputs)
        scores = torch.cat([each["scores"] for each in distributed.exchange({"scores": scores})])
    scores, order = scores.double().sort(descending=True, stable=True)
    found = pd.DataFrame({"row": order.numpy(), "score": scores.numpy()})
    _check_units(learner.encoder, wanted, unwanted, archive.take(order[:_BEST]))
    if per_patient:
        found = found[~archive.take(order).column("patient").duplicated()].reset_index(drop=True)
    return found[:top]


def _sides(examples: Cohort, like: str | None) -> tuple[Cohort, Cohort]:
    """The examples of what is sought, and those of what is not."""
    if like is None:
        if len(examples.classes) > 1:
            raise InputError(
                f"The examples are of the classes {listed(examples.classes)}. Name the one sought as like=."
            )
        return examples.labelled() or examples, examples.take([])
    refuse_unknown("class among the examples", [like], examples.classes)
    has = (examples := examples.labelled()).column("label").map(lambda label: like in (label, *label.split("|")))
    return examples.take(has), examples.take(~has)


def _check_units(encoder: Encoder, wanted: Cohort, unwanted: Cohort, best: Cohort) -> None:
    """Refuse examples in other units than the archive's or training's, as `adapt` does a support set.

    One class alone may lie out of range because of the disease that is sought. Then its `best` matches do too.
    """
    inputs = encoder.prepare(wanted)
    if unwanted:
        inputs = encoder.join(inputs, encoder.prepare(unwanted))
        encoder.check_ranges(inputs, (torch.arange(len(inputs)) < len(wanted)).long())
    elif not any(encoder.doubts(best)):
        encoder.check_ranges(inputs, torch.arange(len(inputs)))


def _scoring(wanted: Tensor, ordinary: Tensor, unwanted: Tensor | None = None) -> TensorFunction:
    """Fisher's discriminant between the examples and the archive (Hariharan et al., 2012), as a function of vectors.

    It compares directions from the archive's mean, so that an input does not come first by being extreme.
    """
    centre = ordinary.mean(dim=0)
    sought = unit(wanted - centre).mean(dim=0)
    others = unit(ordinary - centre)
    gap = sought - (usual := others.mean(dim=0))
    if unwanted is not None:  # Their mean counts for more, the more of them there are.
        gap -= len(unwanted) / (len(unwanted) + 2 * len(wanted)) * (unit(unwanted - centre).mean(dim=0) - usual)
    # The discriminant is the ridge regression that tells one row, at that gap from their mean, from all the others.
    rows = torch.cat([others, (usual + gap)[None]])
    is_sought = rows.new_zeros(len(rows), 1)
    is_sought[-1] = 1
    weight = ridge(rows, is_sought, rows.new_ones(len(rows)), _SHRINKAGE * len(others))[0][:, 0]
    weight /= ((sought - usual) @ weight).abs().clamp(min=1e-12)
    offset = usual @ weight

    def score(vectors: Tensor) -> Tensor:
        moved = vectors - centre
        return moved @ weight / (moved.norm(dim=1).square() + 1e-12).sqrt() - offset

    return score
