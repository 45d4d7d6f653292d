"""The policy that `suggest` learns from episodes."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import recall_score
from toys import blobs, first

import metamed as mm
from metamed.adaptation.policy import NOISE, Belief, learned_forest
from metamed.learners.blackbox.synthetic import synthetic_tasks


def task(seed, pool=30):
    torch.manual_seed(seed)
    vectors, y = (each[0].double() for each in synthetic_tasks(1, 3, pool + 6))
    return vectors, y, Belief.of(vectors, y[pool:])


def test_a_labels_worth_is_what_fitting_again_with_it_gains_on_the_others():
    vectors, y, belief = task(0)
    centred, truth = (vectors - vectors.mean(dim=0)).numpy(), y[:30].argmax(dim=1).numpy()

    def guesses(rows):
        return KernelRidge(NOISE, kernel="cosine").fit(centred[rows], y[rows] - 1 / 3).predict(centred[:30]).argmax(1)

    before, gains = guesses(list(range(30, 36))), []
    for case in range(30):
        after = np.where(np.arange(30) == case, before, guesses([case, *range(30, 36)]))
        gains.append(recall_score(truth, after, average="macro") - recall_score(truth, before, average="macro"))
    assert belief.worth(y[:30].float()).tolist() == pytest.approx(gains, abs=1e-6) and np.ptp(gains) > 0.05


@pytest.mark.slow
def test_on_new_episodes_its_choice_is_worth_more_than_a_random_one():
    gains = []
    for seed in range(150):
        _, y, belief = task(seed, pool=90)
        worth = belief.worth(y[:90].float())
        gains.append((worth[learned_forest().predict(belief.features().numpy()).argmax()] - worth.mean()).item())
    assert np.mean(gains) > 2 * np.std(gains) / len(gains) ** 0.5


def test_its_choices_are_unlabelled_and_spread_over_patients():
    support, pool = first(blobs(3, 6, each=2, noise=1.2), 2)
    pool = pool.with_labels(pool.table.label.where(np.arange(30) < 4))
    rows = mm.suggest(pool, mm.adapt(support), count=13, policy="learned")
    assert sorted(rows // 2) == list(range(2, 15))
    with pytest.raises(mm.InputError, match="needs a predictor"):
        mm.suggest(pool, count=3, policy="learned")
