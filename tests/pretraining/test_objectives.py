"""Each objective's loss equals its formula."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax
from torch import nn

import metamed as mm
from metamed.pretraining.batches import Batch, Pictures
from tasksets.common.distortions import RECIPES

pytest.importorskip("lightly", reason="needs the extra: pip install metamed[pretrain]")
from metamed.pretraining.objectives import base, jigsaw
from metamed.pretraining.objectives.names import OBJECTIVES

COUNT = 6


def ramps(depth=8):
    """Synthetic volumes whose slices grow brighter, between two blank ones."""
    noise = np.random.default_rng(0).random((COUNT, 1, 1, 4, 4)).repeat(4, axis=3).repeat(4, axis=4) / 5
    volumes = np.pad(noise + np.linspace(0.1, 0.8, depth)[:, None, None, None], [(0, 0), (1, 1), *[(0, 0)] * 3])
    return mm.Cohort.from_arrays(volumes)


def ready(name):
    """The objective, and a maker of steps that all draw alike."""
    torch.manual_seed(0)
    pictures = Pictures(ramps(), network := mm.Conv4(channels=1, width=8, size=16), torch.randn(COUNT, 5))

    def step():
        return base.Step(network, Batch(pictures, np.arange(COUNT), RECIPES[None], np.random.default_rng(0)))

    return OBJECTIVES[name](network, pictures), step


def unit(vectors):
    return nn.functional.normalize(vectors.detach().double()).numpy()


def found_among_all(first, second):
    both = np.concatenate([unit(first), unit(second)])
    logits = both @ both.T / 0.2 - 1e9 * np.eye(2 * COUNT)
    return -np.roll(log_softmax(logits, axis=1), COUNT, axis=1).diagonal().mean()


def test_moco_contrasts_with_the_queue_and_then_joins_it():
    objective, step = ready("moco")
    queue, queries = unit(objective.contrast.memory_bank.bank), unit(objective.head(step().vectors))
    keys = np.roll(unit(objective.follower(step().views)), COUNT, axis=0)
    logits = np.column_stack([(queries * keys).sum(axis=1), queries @ queue.T]) / 0.2
    assert objective(step()).item() == pytest.approx(-log_softmax(logits, axis=1)[:, 0].mean(), rel=1e-4)
    assert unit(objective.contrast.memory_bank.bank) == pytest.approx(keys[:COUNT], abs=1e-5)


def test_barlow_twins_pulls_the_correlations_to_an_identity():
    objective, step = ready("barlow")
    first, second = np.split(objective.head(step().vectors).detach().numpy(), 2)
    correlations = np.corrcoef(first.T, second.T)[: base.PROJECTED, base.PROJECTED :]
    eye = np.eye(base.PROJECTED)
    expected = (np.where(eye, 1, 0.05) * (correlations - eye) ** 2).sum() / 32
    assert objective(step()).item() == pytest.approx(expected, rel=0.01)


def test_a_jigsaw_moves_whole_tiles_in_orders_that_differ():
    torch.manual_seed(0)
    pictures, orders = torch.rand(30, 2, 13, 13), jigsaw.unlike_orders(30)
    assert (orders.sort().values == torch.arange(9)).all() and torch.pdist(orders.float(), p=0).min() >= 6

    def tile(picture, place):
        return picture[:, place // 3 * 4 :, place % 3 * 4 :][:, :4, :4]

    for picture, puzzle, order in zip(pictures, jigsaw.shuffled(pictures, orders), orders, strict=True):
        assert all(torch.equal(tile(puzzle, place), tile(picture, order[place])) for place in range(9))


def test_slices_come_in_order_within_reach_and_are_never_blank():
    slices, distinct = ready("order")[1]().batch.source.slices(np.arange(COUNT), 3, 0.5, np.random.default_rng(0))
    light = slices.mean(dim=(2, 3, 4))
    assert distinct.all() and light.min() > 0.1 and light.diff(dim=0).min() > 0.05
    assert (light[2] - light[0]).max() < 0.35


def test_the_middle_slice_is_opposite_the_longest_side():
    objective, step = ready("order")
    a, b, c = np.split(objective.head(step().network(step().batch.slice_views(3)[0])).detach().numpy(), 3)
    sides = np.stack([((one - other) ** 2).mean(axis=1) for one, other in [(b, c), (a, c), (a, b)]])
    assert objective(step()).item() == pytest.approx(-log_softmax(sides, axis=0)[1].mean(), rel=1e-5)


def test_slices_of_a_volume_find_each_other():
    objective, step = ready("simclr-slices")
    vectors = objective.head(step().network(step().batch.slice_views(2, reach=0.25)[0]))
    assert objective(step()).item() == pytest.approx(found_among_all(*vectors.chunk(2)), rel=1e-4)


def test_pictures_find_their_captions():
    objective, step = ready("captions")
    sides = objective.head(step().network(step().batch.view())), objective.text_head(objective.pictures.captions)
    assert objective(step()).item() == pytest.approx(found_among_all(*sides), rel=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*collapsed")  # These volumes do vary along one line.
@pytest.mark.parametrize("name", ["order", "simclr-slices"])
def test_training_on_volumes_lowers_the_loss(name, losses):
    found = losses(ramps(), name, encoder=mm.Conv4(channels=1, width=8))
    assert found[-5:].mean() < 0.9 * found[:3].mean()


@pytest.mark.slow
def test_training_on_captions_lowers_the_loss(bert, losses):
    words = ["is", "it", "bright", "dark", "?", "is it"]
    cohort = mm.Cohort.from_arrays(np.random.default_rng(0).random((COUNT, 1, 16, 16))).with_column("report", words)
    options = {"encoder": mm.Conv4(channels=1, width=8), "captions": "report", "sentences": bert[0]}
    found = losses(cohort, "captions", **options)
    assert found[-5:].mean() < 0.9 * found[:3].mean()
    with pytest.raises(mm.InputError, match="empty for 1 picture"):
        mm.pretrain(cohort.with_column("report", [None, *words[1:]]), "captions", **options)


@pytest.fixture
def losses(tmp_path):
    def train(cohort, name, **options):
        mm.pretrain(cohort, name, steps=30, lr=0.01, run=tmp_path, **options)
        return pd.read_json(tmp_path / "log.jsonl", lines=True)[name].dropna().to_numpy()

    return train
