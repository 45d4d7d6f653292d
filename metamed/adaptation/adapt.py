"""The verb `adapt`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from metamed.adaptation.classes import keeps_known
from metamed.adaptation.examples import extended
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.spelling import spelled_as
from metamed.core.randomness import seeded
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner, usual_learner
from metamed.scorers.options import AdaptOptions, Prevalence, as_prevalence, as_renaming
from metamed.scorers.pool import METHODS
from metamed.scorers.support import Support
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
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
    rename: Mapping[str, str] | None = None,
    new_classes: Names | None = None,
    prevalence: Prevalence = None,
    encoder: EncoderLike = None,
    window: str | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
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
        prevalence: Shares by class where the predictor will be used, or "estimate" to find them from `unlabelled`.
            By default classes weigh equally.
        encoder, window: For an untrained learner, as in `train`.
        seed: For an untrained learner's weights, any randomness in adapting, and the choice among many inputs.
        device: By default a trained learner's own, and CUDA where present for others.
    """
    if not isinstance(support, Cohort) or not all(
        isinstance(each, Cohort | None) for each in (unlabelled, descriptions)
    ):
        raise InputError("adapt takes Cohorts. Make them with Cohort.read or Cohort.from_arrays.")
    if pool_method not in (None, *METHODS):
        raise unknown("way to use a pool", pool_method, METHODS)
    learner = fresh_learner(learner or usual_learner(descriptions or support), encoder, window, device, seed).eval()
    if len(support) and not len(support.labelled()):
        raise InputError(
            "No row of the support set has a label. Name the label column with label=, or use class folders."
        )
    if len(support):
        learner.set_target(support)
    for name, given in {"unlabelled": unlabelled, "descriptions": descriptions}.items():
        if given is not None:
            learner.target.require(f"{name}=")

    rename = as_renaming(rename, support)
    if descriptions is None:
        labels = spelled_as(support.classes, learner.known, rename) or ["unnamed"] * bool(len(support))
        named = bool(support.classes) and (support.reading.named_labels or bool(rename))
        keep_known = keeps_known(labels, named, learner, keep_known)
    elif keep_known or not descriptions.classes:
        raise InputError("descriptions= needs a label for each, and they are the classes. Leave out keep_known=True.")
    options = AdaptOptions(
        keep_known=bool(keep_known),
        rename=rename,
        prevalence=as_prevalence(prevalence),
        seed=seed,
        pool_method=pool_method,
        new_classes=names(new_classes),
    )
    examples = Support(torch.empty(0))
    if descriptions is not None:
        examples = extended(learner, examples, descriptions, options, describe=True)
    examples = extended(learner, examples, support, options, examples.labels)
    if len(shown := descriptions or support):
        learner.encoder.schema = learner.encoder.schema_for(shown)
    if unlabelled is not None and len(unlabelled):
        some = np.random.default_rng(seed).permutation(len(unlabelled))[:_MOST_UNLABELLED]
        pool = learner.encoder.prepare(unlabelled.take(np.sort(some)))
        learner.encoder.check_ranges(pool)
        examples = replace(examples, pool=pool)
    with seeded(seed):
        return Predictor.adapted(learner, examples, options, cohorts=(support,))
