"""Adding labelled cases to a support set."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metamed.adaptation.spelling import refuse_misspellings, respelled, spelled_as
from metamed.core.randomness import seeded
from metamed.learners.base import Learner
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Example, Support
from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def extended(
    learner: Learner,
    support: Support,
    more: Cohort,
    options: AdaptOptions,
    classes: Sequence[str] = (),
    describe: bool = False,
) -> Support:
    """`support` with the labelled rows of `more`. A case that it has already takes its new label.

    An untrained learner is set up from the examples, so give a copy.

    Args:
        classes: Those that are settled already.
        describe: Whether the rows are descriptions of classes.
    """
    if not isinstance(more, Cohort):
        raise InputError("A support set is a Cohort. Make one with Cohort.read or Cohort.from_arrays.")
    if not len(more := more.labelled()):
        return support
    if more.label_type != (target := learner.target).name:
        raise InputError(
            f'These labels are of the type "{more.label_type}", and the others of the type "{target.name}". '
            "Read them with the same label_type=."
        )
    refuse_leakage(more)
    known = [*(learner.known if options.keep_known else ()), *classes]
    rows = target.examples(learner, more := target.matched(more, known, support.label_statistics, []))
    examples = _examples(rows, known, options, describe)
    labels = [example.label for example in examples]
    if more.classes and not target.as_given:  # Answers to questions are free text.
        _check_spelling(learner, Support(torch.empty(0), examples), known, options)

    inputs = _prepared(learner, support, more, rows, options.seed)
    old, new = inputs.tensor_split([len(support.examples)])
    if len(kept := np.flatnonzero(~_superseded(learner, old, support.examples, new, examples))) < len(old):
        support = replace(support, inputs=old).take(kept)
        inputs = _prepared(learner, support, more, rows, options.seed)
    # One new class or patient, with nothing to compare it with, may differ from training because of the disease.
    cases = target.case_numbers(labels, lambda: rows.units)
    if cases.any() or labels[0] in learner.known or learner.encoder.keeps_inputs:
        learner.encoder.check_ranges(inputs[-len(rows) :], torch.from_numpy(cases))
    learner.encoder.widen_ranges(inputs[-len(rows) :])
    statistics = target.label_statistics(more, support.label_statistics)
    return Support(inputs, (*support.examples, *examples), support.pool, statistics)


def _examples(rows: Cohort, known: Sequence[str], options: AdaptOptions, describe: bool) -> tuple[Example, ...]:
    labels = respelled(rows, known, options.rename)
    soft = [
        each and dict(zip(spelled_as(each, known, options.rename), each.values(), strict=True))
        for each in rows.soft_labels
    ]
    columns = [rows.known("patient").tolist(), rows.known("group").tolist(), rows.identities]
    digests = (tuple(map(_digest, row)) for row in zip(*columns, strict=True))
    return tuple(Example(*fields, describe) for fields in zip(labels, digests, soft, strict=True))


def _digest(text: object) -> str | None:
    return hashlib.sha256(text.encode()).hexdigest()[:16] if isinstance(text, str) else None


def _check_spelling(learner: Learner, new: Support, known: Sequence[str], options: AdaptOptions) -> None:
    """A new label is in doubt beside the known ones, and one of a single patient beside those of several."""
    patients = new.patients(learner.target)
    doubtful = set(patients) - {*known, *options.new_classes}
    refuse_misspellings(doubtful, known)
    refuse_misspellings({name for name in doubtful if patients[name] == 1}, [n for n in patients if patients[n] > 2])


def _prepared(learner: Learner, support: Support, more: Cohort, rows: Cohort, seed: int) -> Tensor:
    """The support set's inputs and then those of `rows`, which are the target's examples of `more`."""
    if learner.trained:
        inputs = learner.encoder.prepare(rows)
        return learner.encoder.join(support.inputs, inputs) if support.examples else inputs
    with seeded(seed):
        encoder = learner.resolve_encoder(more)
        inputs = encoder.setup_from_support(rows, support.inputs if support.examples else None)
        encoder.to(learner.prior.weight.device)
        learner.build_for(inputs[:2])
    return inputs


def _superseded(
    learner: Learner, old: Tensor, earlier: Sequence[Example], new: Tensor, later: Sequence[Example]
) -> np.ndarray:
    """Which earlier examples came again. Two patients may share codes, so equal inputs alone do not settle it."""
    if not earlier:
        return np.zeros(0, bool)
    again: dict[bytes, list[Example]] = {}
    for values, example in zip(new, later, strict=True):
        again.setdefault(_content(values), []).append(example)

    def is_same(values: Tensor, example: Example, other: Example) -> bool:
        (patient, _, identity), (other_patient, _, other_identity) = example.unit_digests, other.unit_digests
        if patient and other_patient:
            return patient == other_patient
        return bool(identity or other_identity or values.float().frac().nan_to_num().any())

    same_row = [
        not example.description and any(is_same(values, example, other) for other in again.get(_content(values), ()))
        for values, example in zip(old, earlier, strict=True)
    ]
    identities = {example.unit_digests[2] for example in later} - {None}
    same_input = [example.unit_digests[2] in identities for example in earlier]
    return learner.target.superseded(np.array(same_row), np.array(same_input))


def _content(values: Tensor) -> bytes:
    return hashlib.sha256(values.double().nan_to_num(torch.inf).numpy().tobytes()).digest()
