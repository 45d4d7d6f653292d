import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from toys import blobs

import metamed as mm
from metamed.testing import check_learner


def fitted(cohort, **options):
    return mm.LEARNERS["generated"](nn.Identity(), **options).fit(cohort)


def test_draws_have_the_calibrated_mean_and_the_nearest_classes_covariance():
    cohort = blobs(4, 40, width=3)
    classes = [cohort.source.array[cohort.table.label == name] for name in cohort.classes]
    example = np.array([1.0, -1.0, 0.5], "float32")
    near = sorted(classes, key=lambda rows: np.linalg.norm(rows.mean(axis=0) - example))[:2]
    draws = fitted(cohort, generated=100_000, pull=2 / 3).draws(torch.tensor(example)[None])[0].numpy()
    assert draws.mean(axis=0) == pytest.approx((example + sum(rows.mean(axis=0) for rows in near)) / 3, abs=1e-3)
    assert np.cov(draws.T) == pytest.approx(sum(np.cov(rows.T) for rows in near) / 2, abs=0.01)


def test_the_classifier_is_fitted_to_examples_and_draws():
    learner, x = fitted(blobs(), generated=12), torch.tensor(blobs(seed=1).source.array[:3])
    rows = torch.cat([x, *learner.draws(x).unbind(dim=1)]).numpy()
    reference = Ridge(0.5 * 5 * rows.var(axis=0).sum()).fit(rows, 8 * np.tile(np.eye(3), (5, 1)))
    found = learner.score(learner.adapt(mm.Samples(x, torch.eye(3))), x)
    assert found.detach().numpy() == pytest.approx(reference.predict(x.numpy()), abs=1e-4)


@pytest.mark.slow
def test_it_keeps_the_contract_and_too_little_to_rebuild_a_patient():
    check_learner("generated")
    directions = fitted(blobs(patients=5)).variation.directions
    assert torch.linalg.matrix_rank(directions).tolist() == [2] * 6
    assert not fitted(blobs(patients=2)).variation.directions.numel()


def test_sparse_labels_give_the_same_classifier():
    learner, x = fitted(blobs()), torch.tensor(blobs(seed=1).source.array[:3])
    dense, sparse = (learner.adapt(mm.Samples(x, y)) for y in (torch.eye(3), torch.eye(3).to_sparse()))
    torch.testing.assert_close(sparse, dense)


def test_it_forgets_the_variation_once_its_vectors_grow_longer():
    learner = fitted(blobs())
    learner.build_for(torch.zeros(2, 9))
    assert learner.adapt(mm.Samples(torch.eye(9)[:2], torch.eye(2)))["weight"].shape == (9, 2)
