"""The learners whose networks read a support set learn how to classify, and nothing of any one class or feature."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch import nn
from toys import accuracy, blobs, first

import metamed as mm
from metamed.core.randomness import seeded
from metamed.learners.blackbox.base import shared_offset
from metamed.learners.blackbox.synthetic import synthetic_tasks

NAMES = ["mann", "transformer", "hypernetwork", "relation"]


def scores(learner, vectors, y, shown):
    return learner.score(learner.adapt(mm.Samples(vectors[:shown], y[:shown])), vectors[shown:])


def drawn(count, ways, rows):
    with seeded(1):
        return synthetic_tasks(count, ways, rows)


@pytest.mark.parametrize("name", NAMES)
def test_at_first_it_votes_by_cosine(name):
    vectors, y = (each[0] for each in drawn(1, 4, 40))
    found = scores(mm.LEARNERS[name](nn.Identity()).setup(blobs()), vectors, y, 4)
    vectors = vectors - shared_offset(vectors[:4])
    assert (found.argmax(dim=1).numpy() == cdist(vectors[4:], vectors[:4], "cosine").argmin(axis=1)).all()


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_tasks_side_by_side_score_as_alone_and_classes_have_no_order(name):
    torch.manual_seed(0)
    learner, (vectors, y), order = (
        mm.LEARNERS[name](nn.Identity()).setup(blobs()).double(),
        drawn(3, 4, 20),
        [2, 0, 3, 1],
    )
    for parameter in learner.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    # As in training, which scores its synthetic tasks at once.
    together = learner._scores(learner._adapted(vectors[:, :10].double(), y[:, :10].double()), vectors[:, 10:].double())
    torch.testing.assert_close(scores(learner, vectors[1].double(), y[1][:, order].double(), 10), together[1][:, order])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mann", "transformer"])
def test_what_it_learns_carries_over_to_vectors_of_another_width(name):
    """The encoder has no weights, so the gain is the learner's own."""
    vectors, y = drawn(60, 4, 50)
    learners = (mm.train(blobs(), name, encoder=nn.Identity(), steps=steps, validate=False) for steps in (0, 60))
    before, after = (
        torch.stack([scores(each, *task, 24) for task in zip(vectors, y, strict=True)]) for each in learners
    )
    right = [np.mean((each.argmax(dim=2) == y[:, 24:].argmax(dim=2)).numpy()) for each in (before, after)]
    assert right[1] > right[0] + 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hypernetwork", "relation"])
def test_it_learns_to_find_the_features_that_matter_in_each_task(name):
    """In the new task other features matter, so no weight for a feature could help."""

    def diluted(seed, before):
        cohort = blobs(6, 40, width=8, noise=0.7, seed=seed)
        noise = np.split(1.5 * np.random.default_rng(seed).normal(size=(240, 56)), [before], axis=1)
        return mm.Cohort.from_arrays(np.hstack([noise[0], cohort.source.array, noise[1]]), cohort.table.label)

    support, queries = first(diluted(1, 40), 5)
    learners = (mm.train(diluted(0, 0), name, encoder=nn.Identity(), steps=steps, validate=False) for steps in (0, 100))
    before, after = (accuracy(mm.adapt(support, each, keep_known=False), queries) for each in learners)
    assert after > before + 0.1


@pytest.mark.parametrize("length", [0.0, 0.5, 3.0])
def test_only_what_the_classes_really_share_is_taken_off(length):
    """The mean of four is 0.5 long by chance."""
    with seeded(0):
        offset = shared_offset((torch.randn(4, 10_000) + length) / 100)
    assert offset.mean() * 100 == pytest.approx(length**3 / (length**2 + 0.25), abs=0.02)


def test_the_networks_of_format_1_are_not_offered():
    assert "mann-0.1" in mm.LEARNERS and "mann-0.1" not in list(mm.LEARNERS)
