"""Preparing labelled cases, for a support set or a validation set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metamed.adaptation.spelling import refuse_misspellings, respelled, spelled_as
from metamed.analysis.arrays import Flags
from metamed.core.modules import device_of, is_frozen
from metamed.encoders.base import Encoder
from metamed.learners.base import Learner
from metamed.scorers import Scorer
from metamed.scorers.base import initialising, loading
from metamed.scorers.options import AdaptOptions, check_cohort, refuse_unknown
from metamed.scorers.support import Digests, Example, Support
from tasksets.audit import refuse_leakage
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.fingerprints import Fingerprints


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
        classes: Those that the predictor has already.
        describe: Whether the rows are descriptions of classes.
    """
    if not (more := _labelled(learner, more)):
        return support
    refuse_leakage(more)
    target = learner.target
    known = [*options.known_to(learner), *classes]
    more = target.matched(more, known, support.label_statistics, [])
    rows = target.examples(learner, more)
    examples = _examples(rows, known, options, describe)
    labels = [example.label for example in examples]
    if not describe:
        refuse_unknown("label for new_classes= called", options.new_classes, {*more.classes, *labels})
    if more.classes and not target.free_text:
        # A new label is in doubt beside the known ones, and one of a single patient beside those of several.
        patients = Support(examples=examples).patients(target)
        doubtful = patients.keys() - {*known, *options.new_classes}
        refuse_misspellings(doubtful, known)
        lone = [name for name in doubtful if patients[name] == 1]
        refuse_misspellings(lone, [name for name, count in patients.items() if count > 2])

    inputs = _prepared(learner, support, more, rows, options.seed)
    same_row = np.isin(range(len(support.examples)), [earlier for earlier, _ in _same_cases(support, inputs, rows)])
    identities = set(filter(None, map(_digest, rows.identities)))
    same_input = np.array([example.unit_digests[2] in identities for example in support.examples], bool)
    if (superseded := target.superseded(same_row, same_input)).any():
        support = replace(support, inputs=inputs).take(np.flatnonzero(~superseded))
        inputs = _prepared(learner, support, more, rows, options.seed)
    encoder = learner.encoder
    new = inputs[-len(rows) :]
    # One new class or patient, with nothing to compare it with, may differ from training because of the disease.
    cases = target.case_numbers(labels, rows)
    if cases.any() or labels[0] in learner.known or encoder.keeps_inputs:
        encoder.check_ranges(new, torch.from_numpy(cases))
    encoder.widen_ranges(new)
    encoder.note_examples(inputs, torch.from_numpy(target.strata(support.labels + labels)))
    # New examples may have widened the prepared inputs.
    pool = None if support.pool is None else encoder.join(inputs[:0], support.pool)
    return Support(inputs, support.examples + examples, pool, target.label_statistics(more, support.label_statistics))


def are_among(learner: Learner, support: Support, cohort: Cohort) -> Flags:
    """True for each input that is one of the support set's cases."""
    found = np.zeros(len(cohort), bool)
    if not support.examples:
        return found
    for rows in np.array_split(range(len(cohort)), 1 + len(cohort) // learner.batch_rows):
        some = cohort.take(rows)
        for _, later in _same_cases(support, _joined(learner.encoder, support.inputs, some), some):
            found[rows[later]] = True
    return found


def validation_set(scorer: Scorer, seen: Fingerprints, cohort: Cohort) -> Support:
    """A validation cohort's labelled rows, prepared. Patients that the model has `seen` are refused."""
    check_cohort("the validation cases", cohort)
    if not (cohort := _labelled(scorer.learner, cohort)):
        raise InputError("The validation cohort has no labelled row. Name the label column with label=.")
    if seen.shared(cohort) or seen.probably_saw(cohort):
        raise InputError(
            "The predictor was trained on, adapted to or calibrated on some of the same patients or inputs as this "
            "cohort has, so it would be too sure of itself. Calibrate it on other patients."
        )
    examples = _examples(cohort, scorer.classes, scorer.options)
    refuse_unknown("class of the predictor", scorer.target.outputs([each.label for each in examples]), scorer.classes)
    inputs = scorer.encoder.prepare(scorer.encoder.read(cohort))
    scorer.encoder.check_ranges(inputs)
    return Support(inputs, examples)


def still_unseen(learner: Learner, validation: Support, support: Support, options: AdaptOptions) -> Support:
    """The validation cases that share no patient, group or input with the support set, and are of its classes."""
    own, taken = np.split(Support(examples=validation.examples + support.examples).units, [len(validation.examples)])
    outputs = learner.target.outputs
    classes = {*options.known_to(learner), *outputs(support.labels)}
    usable = ~np.isin(own, taken) & [classes.issuperset(outputs([label])) for label in validation.labels]
    if not usable.any():
        raise InputError("These examples would leave it no validation patient. Update it as it was before calibrating.")
    inputs = learner.encoder.join(support.inputs[:0], validation.inputs) if support.examples else validation.inputs
    return replace(validation, inputs=inputs).take(np.flatnonzero(usable))


def _labelled(learner: Learner, cohort: Cohort) -> Cohort:
    if (cohort := cohort.labelled()) and cohort.label_type != learner.target.label_type:
        raise InputError(
            f'These labels are of the type "{cohort.label_type}", and the others of the type '
            f'"{learner.target.label_type}". Read them with the same label_type=.'
        )
    return cohort


def _examples(rows: Cohort, known: Sequence[str], options: AdaptOptions, describe: bool = False) -> tuple[Example, ...]:
    labels = respelled(rows, known, options.rename)
    soft = [
        each and dict(zip(spelled_as(each, known, options.rename), each.values(), strict=True))
        for each in rows.soft_labels
    ]
    return tuple(Example(*fields, describe) for fields in zip(labels, _unit_digests(rows), soft, strict=True))


def _unit_digests(rows: Cohort) -> list[Digests]:
    columns = rows.known("patient").tolist(), rows.known("group").tolist(), rows.identities
    return [tuple(map(_digest, row)) for row in zip(*columns, strict=True)]


def _digest(text: object) -> str | None:
    return digest_of(text)[:16] if isinstance(text, str) else None


def _prepared(learner: Learner, support: Support, more: Cohort, rows: Cohort, seed: int) -> Tensor:
    """The support set's inputs and then those of `rows`, which are the target's examples of `more`."""
    earlier = support.inputs if support.examples else None
    if learner.trained:
        with loading(rows, seed):
            return _joined(learner.encoder, earlier, rows)
    device = device_of(learner.prior)
    with initialising(learner, seed), loading(rows, seed):
        encoder = learner.resolve_encoder(more)
        # The examples must be encoded where the queries will be, by networks that only `setup` builds.
        encoder.setup(rows)
        encoder.to(device)
        inputs = _joined(encoder, earlier, rows) if is_frozen(encoder) else encoder.setup_from_support(rows, earlier)
        encoder.to(device)
        learner.build_for(inputs[:2])
    return inputs


def _joined(encoder: Encoder, earlier: Tensor | None, rows: Cohort) -> Tensor:
    return encoder.prepare(rows) if earlier is None else encoder.join(earlier, encoder.prepare(rows))


def _same_cases(support: Support, inputs: Tensor, rows: Cohort) -> Iterator[tuple[int, int]]:
    """The positions of each earlier example and of the row that gives it again. `inputs` are those of both, in turn.

    Two patients may share codes or a short note. So equal inputs are one case only if they are of the same patient
    or, where that is not known, if no two patients could have that input by chance.
    """
    earlier = defaultdict(list)
    for index in support.patient_rows:
        earlier[_content(inputs[index])].append(index)
    new = inputs[len(support.examples) :] if earlier else ()
    equal = {row: found for row, values in enumerate(new) if (found := earlier.get(_content(values)))}
    if not equal:
        return
    rows = rows.take(list(equal))
    measured = rows.source.has_measurements(rows.rows)
    for row, (patient, _, identity), particular in zip(equal, _unit_digests(rows), measured, strict=True):
        for index in equal[row]:
            other_patient, _, other_identity = support.examples[index].unit_digests
            if patient == other_patient if patient and other_patient else identity or other_identity or particular:
                yield index, row


def _content(values: Tensor) -> str:
    return digest_of(values.double().nan_to_num(torch.inf).numpy().tobytes())
