"""Views change each picture of a batch as they would change it alone."""

import numpy as np
import pytest
import torch

import metamed as mm
from tasksets.common.views import MODALITIES, View, apply_views

PICTURES = torch.rand(6, 3, 12, 12, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("modality", MODALITIES)
def test_a_pictures_view_does_not_depend_on_its_batch_or_on_autocast(modality):
    views = [View(), View(1, 2), *(View(seed % 2, 0, modality, 1, seed) for seed in range(4))]
    with torch.autocast("cpu"):
        together = apply_views(PICTURES, views)
    alone = [apply_views(picture[None], [view])[0] for picture, view in zip(PICTURES, views, strict=True)]
    assert torch.allclose(together, torch.stack(alone), atol=1e-5) and torch.equal(together[0], PICTURES[0])
    assert together.min() >= 0 and together.max() <= 1


def test_a_network_that_trains_gets_a_new_distortion_for_each_seed():
    cohort = mm.Cohort.from_arrays(PICTURES.numpy()).take([0] * 20)
    prepared = mm.Conv4(size=12).prepare(
        cohort, [View(modality="radiograph", number=1, seed=seed) for seed in range(20)]
    )
    assert len(prepared.unique(dim=0)) == 20


def test_a_turned_picture_that_is_not_square_keeps_its_circles_round():
    down, across = np.indices((41, 81))
    disc = torch.from_numpy(np.hypot(down - 20, across - 40) < 6).float().expand(8, 1, -1, -1)
    turned = apply_views(disc, [View(modality="microscopy", number=1, seed=seed, strong=True) for seed in range(8)])
    inside = turned[:, 0, :, 24:57] > 0.5  # The edges show reflections.
    heights, widths = inside.any(dim=2).sum(dim=1), inside.any(dim=1).sum(dim=1)
    assert ((heights / widths).log().abs() < 0.25).all()


def test_a_users_function_gets_a_copy_of_each_picture_and_must_keep_its_shape():
    pictures = PICTURES.clone()
    assert torch.equal(apply_views(pictures, [View(transform=torch.Tensor.neg_)] * 6), -PICTURES)
    assert torch.equal(pictures, PICTURES)
    with pytest.raises(mm.InputError, match=r"shape that it gets, \(3, 12, 12\)"):
        apply_views(pictures, [View(transform=lambda picture: picture[:, :8])] * 6)
