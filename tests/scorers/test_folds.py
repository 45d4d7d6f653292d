import numpy as np
import pytest
import torch
from toys import blobs, mlp

import metamed as mm


@pytest.mark.parametrize("method", [mm.Ridge, mm.MAML])
def test_worth_is_that_of_adapting_without_each_fold(method):
    """The folds share Ridge's vectors. MAML changes its encoder, so they cannot share its."""
    cohort = blobs(2, 7)
    learner = method(mm.Tabular(mlp())).fit(blobs(3, prefix="common"))
    expected = []
    for fold in np.arange(14).reshape(7, 2):
        scores = mm.adapt(cohort.take(np.setdiff1d(range(14), fold)), learner).scores(cohort.take(fold))
        expected += (scores.diagonal() - scores.flip(1).diagonal()).tolist()
    assert np.allclose(mm.adapt(cohort, learner).worth(), expected, atol=1e-4)


def test_a_new_sites_pool_is_encoded_in_batches():
    learner, sizes = mm.Ridge(mlp()).fit(blobs(3)), []
    learner.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    mm.adapt(blobs(3, 2, seed=1), learner, unlabelled=blobs(3, 400, seed=2))
    assert max(sizes) == learner.batch_rows


def test_an_update_draws_what_adapt_would():
    class Noisy(mm.ProtoNet):
        def adapt(self, support):
            return {name: each + torch.randn_like(each) for name, each in super().adapt(support).items()}

    cohort, learner = blobs(2, 4), Noisy(mlp()).fit(blobs(3, prefix="common"))
    updated = mm.adapt(cohort.take(range(4)), learner).update(cohort.take(range(4, 8)))
    assert torch.allclose(updated.scores(cohort), mm.adapt(cohort, learner).scores(cohort))
