"""The verb `adapt`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from metamed.adaptation.classes import keeps_known
from metamed.adaptation.examples import extended
from metamed.adaptation.predictors import PREDICTORS, ClassPredictor, MaskPredictor, Predictor
from metamed.adaptation.spelling import with_disease_ids
from metamed.analysis.arrays import some_rows
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner, usual_learner
from metamed.scorers.base import loading
from metamed.scorers.options import (
    AdaptOptions,
    Device,
    Naming,
    Prevalence,
    as_prevalence,
    as_renaming,
    check_cohort,
    refuse_options,
    refuse_unknown,
)
from metamed.scorers.pool import METHODS
from metamed.scorers.support import Support
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Names, names

_MOST_UNLABELLED = 2000


def adapt(
    support: Cohort,
    learner: Learner | str | None = None,
    *,
    unlabelled: Cohort | None = None,
    pool_method: str | None = None,
    descriptions: Cohort | None = None,
    keep_known: bool | None = None,
    rename: Naming | None = None,
    new_classes: Names | None = None,
    prevalence: Prevalence = None,
    organs: Mapping[int, str] | None = None,
    encoder: EncoderLike = None,
    window: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Predictor:
    """Make a predictor from a few labelled examples.

    If all their classes are known from training, this is a new site: every known class is kept, and the examples
    correct what training knew. If none is, the predictor has the support set's classes alone.

    Args:
        support: The examples. With none, the predictor is what training alone knows.
        learner: From `train` or `load`; or a name, for an untrained one; by default "ridge", and for
            ontology terms "differential".
        unlabelled: More inputs from the same place; up to 2,000 are used. They sharpen new classes, and correct a new
            site's shift. Beside examples of one class they supply the negatives, which become the class "other".
        pool_method: How new classes use them: "propagation" (the default), "soft-kmeans", "self-training",
            "co-training", "s3vm" or "none".
        descriptions: A typical case of each class, such as a disease's phenotype profile. A class needs no other
            example, and each patient who arrives counts as much as its description, or half as much as one of HPO's.
        keep_known: True adds the support set's classes to the known ones, and False uses its classes alone.
        rename: Other names for the support set's classes, such as the ones that training used.
        new_classes: Labels that are classes of their own, though they look like misspellings of others.
        prevalence: The proportion of each class where the predictor will be used, or "estimate" to find them from
            `unlabelled`. By default classes weigh equally.
        organs: For masks, a name for each of their numbers, such as `{1: "kidney"}`.
        encoder, window: For an untrained learner, as in `train`.
        seed: For an untrained learner's weights, any randomness in adapting, and the choice among many inputs.
        device: By default a trained learner's own, and CUDA where present for others.
    """
    check_cohort("the support set", support)
    for name, given in ("unlabelled=", unlabelled), ("descriptions=", descriptions):
        if given is not None:
            check_cohort(name, given)
    refuse_unknown("way to use a pool", [pool_method or "none"], METHODS)
    learner = fresh_learner(learner or usual_learner(descriptions or support), encoder, window, device, seed).eval()
    if support:
        if not support.labelled():
            raise InputError(
                "No row of the support set has a label. Name the label column with label=, or use class folders."
            )
        learner.set_target(support)
    predictor_type = PREDICTORS[learner.target.name]
    label_type = learner.target.label_type
    if not issubclass(predictor_type, ClassPredictor):
        refuse_options(label_type, unlabelled=unlabelled, descriptions=descriptions)
    if not issubclass(predictor_type, MaskPredictor):
        refuse_options(label_type, organs=organs)

    rename = as_renaming(rename, support)
    if descriptions is None:
        keep_known = keeps_known(support, learner, rename, keep_known)
    elif keep_known or not descriptions.classes:
        raise InputError("descriptions= needs a label for each, and they are the classes. Leave out keep_known=True.")
    options = AdaptOptions(
        keep_known=bool(keep_known),
        rename=rename,
        prevalence=as_prevalence(prevalence),
        seed=seed,
        pool_method=pool_method,
        new_classes=names(new_classes),
        label_name=support.reading.columns.get("label", ""),
        organs={str(number): str(name) for number, name in (organs or {}).items()},
    )
    examples = Support()
    if descriptions:
        examples = extended(learner, examples, descriptions, options, describe=True)
    examples = extended(learner, examples, support, options, examples.labels)
    for given in filter(None, (descriptions, support)):
        options = with_disease_ids(options, given, examples.labels)
    if shown := descriptions or support:
        learner.encoder.schema = learner.encoder.schema_for(shown)
    if unlabelled:
        some = some_rows(len(unlabelled), _MOST_UNLABELLED, seed)
        with loading(unlabelled, seed):
            pool = learner.encoder.prepare(unlabelled.take(np.sort(some)))
        learner.encoder.check_ranges(pool)
        examples = replace(examples, pool=pool)
    if pool_method not in (None, "none") and (examples.pool is None or keep_known or len(set(examples.labels)) < 2):
        raise InputError(
            "pool_method= says how unlabelled= sharpens two or more new classes, without keep_known. Leave it out."
        )
    return predictor_type.adapted(learner, examples, options, cohorts=(support,))
