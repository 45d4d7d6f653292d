"""Only training touches the global random generators, which other threads may be drawing from."""

import numpy as np
import pytest
import torch
from torch import nn
from toys import blobs

import metamed as mm
from metamed.core.randomness import PrivateDraws, seeded


def layers():
    attention = nn.TransformerEncoderLayer(8, 2, 16)
    nn.init.trunc_normal_(attention.linear1.weight)
    nn.init.orthogonal_(attention.linear2.weight)
    network = nn.ModuleList([nn.Conv2d(3, 4, 3), nn.Embedding(5, 4), nn.LSTM(4, 4), attention])
    loose = torch.randn(3), torch.rand_like(torch.empty(4)), torch.randint(9, (5,)), torch.ones(9).multinomial(4)
    return [*network.parameters(), *loose]


def test_private_draws_are_those_of_the_seeded_global_generator():
    before = torch.get_rng_state()
    with seeded(3):
        expected = layers()
    with PrivateDraws(3):
        found = layers()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", ["ridge", "mann", "relation"])
def test_adapting_updating_and_loading_neither_seed_nor_draw(name, lesions, tmp_path, monkeypatch):
    before, reseeded = torch.get_rng_state(), []
    monkeypatch.setattr(np.random, "seed", reseeded.append)
    for cohort, options in (blobs(), {}), (lesions.take(range(0, len(lesions), 8)), {"encoder": "conv4"}):
        predictor = mm.adapt(cohort.take(range(1, len(cohort))), name, **options).update(cohort.take([0]))
        predictor.save(tmp_path / "p")
        mm.load(tmp_path / "p").predict(cohort.without_labels())
    assert not reseeded and torch.equal(torch.get_rng_state(), before)


class Noisy(torch.utils.data.Dataset):
    """Its transform draws from two of the global generators."""

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return torch.eye(3)[index % 3] + index / 100 + torch.randn(3) + np.random.normal(), index % 3


def test_the_seed_settles_a_datasets_random_transform():
    cohort, queries = mm.Cohort.from_dataset(Noisy(), patients=range(24)), np.eye(3)
    first, again, other = (mm.adapt(cohort, seed=seed).predict_proba(queries) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    reports = [mm.evaluate(cohort, shots=2, count=4, baselines=False).to_frame() for _ in range(2)]
    assert reports[0].equals(reports[1])
