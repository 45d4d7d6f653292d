"""Small synthetic cohorts whose structure the tests know."""

import numpy as np
import torch
from torch import nn

import metamed as mm

# Those that take any kind of input.
GENERAL_LEARNERS = sorted(set(mm.LEARNERS) - {"differential"})


def blobs(classes=6, patients=12, each=1, width=8, noise=0.6, seed=0, sites=0, shift=0.0, prefix="c"):
    """Gaussian classes. Sites move all of their classes together, by `shift`."""
    centres = np.random.default_rng(0).normal(size=(classes, width))
    offsets = shift * np.random.default_rng(1).normal(size=(max(sites, 1), width))
    rng = np.random.default_rng([2, seed])
    patient = np.arange(classes * patients).repeat(each)
    label, site = patient % classes, patient // classes % max(sites, 1)
    inputs = centres[label] + offsets[site] + noise * rng.normal(size=(len(patient), width))
    return mm.Cohort.from_arrays(
        inputs.astype("float32"),
        [f"{prefix}{number}" for number in label],
        patients=[f"person-{seed}-{number}" for number in patient],
        sites=[f"s{number}" for number in site] if sites else None,
    )


def first(cohort, count):
    """`(the first rows of each class, the others)`."""
    shown = cohort.table.groupby("label").cumcount() < count
    return cohort.take(shown), cohort.take(~shown)


def accuracy(predictor, cohort):
    return (cohort.table.label == predictor.predict(cohort.without_labels())).groupby(cohort.table.label).mean().mean()


def mlp(width=8, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(width, 12), nn.Tanh(), nn.Linear(12, 6))


def same_weights(one, other):
    pairs = zip(one.state_dict().items(), other.state_dict().values(), strict=True)
    return all(torch.equal(a.nan_to_num(), b.nan_to_num()) for (name, a), b in pairs if "record" not in name)


def spots(classes, seed, each=12):
    """Synthetic pictures of loud noise, whose class is the colour of one patch anywhere."""
    rng, labels = np.random.default_rng(seed), np.arange(classes * each) % classes
    pictures = np.repeat(rng.random((len(labels), 8, 8, 1)), 3, axis=3)
    pictures[np.arange(len(labels)), *rng.integers(8, size=(2, len(labels)))] = rng.random((classes, 3))[labels]
    pictures = pictures.repeat(4, axis=1).repeat(4, axis=2).astype("float32")
    return mm.Cohort.from_arrays(pictures, [f"{seed}-{label}" for label in labels])


def patches():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.Tanh(), nn.Conv2d(16, 16, 1))
