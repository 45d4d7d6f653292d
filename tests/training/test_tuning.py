"""Tuning a pretrained network before the episodes."""

import copy

import numpy as np
import pytest
import torch
from toys import patches, same_weights, spots

import metamed as mm
from metamed.encoders import Tuned
from metamed.pretraining import tuning
from metamed.pretraining.objectives.simclr import SimCLR
from metamed.pretraining.patches import with_larger_patches

pytestmark = pytest.mark.slow


def tiny(**options):
    return mm.Pretrained("test_vit", weights=False, size=64, **options)


@pytest.mark.parametrize("method", [True, "blocks", "lora"])
def test_the_tuned_network_is_frozen_beside_the_original_and_saved(method, tmp_path):
    cohort, new = spots(3, 0, each=7), spots(2, 1, each=4)
    learner = mm.train(cohort, encoder=tiny(), tune=method, steps=1, validate=False)
    untuned = mm.train(cohort, encoder=tiny(), steps=0, validate=False)
    before, after = (each.backbone.state_dict() for each in (learner.encoder.original, learner.encoder.tuned))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert same_weights(learner.encoder.original.backbone, untuned.encoder.backbone)
    assert any("blocks.0." in name for name in changed) == (method != "blocks")
    assert any(name.endswith("bias") for name in changed) == (method != "lora")
    mm.adapt(new.take(range(4)), learner).save(tmp_path / "p")
    updated = mm.load(tmp_path / "p").update(new.take(range(4, 8)))
    torch.testing.assert_close(updated.scores(new), mm.adapt(new, learner).scores(new), atol=1e-3, rtol=0)


def test_the_weight_is_chosen_on_classes_that_tuning_has_not_seen(monkeypatch):
    cohort, batches, compared = spots(6, 0), [], []
    loss, best = tuning._Tuning.loss, tuning._best_proportion

    def comparing(original, tuned, seen, held, whole):
        compared.append(set(held.episodes.cohort.classes) & set(cohort.take(np.concatenate(batches)).classes))
        assert 0 <= best(original, tuned, seen, held, whole) <= 1
        return 0.5  # Tuning goes on whichever network wins, which after one step is chance.

    monkeypatch.setattr(tuning._Tuning, "loss", lambda self, item: batches.append(item[0].rows) or loss(self, item))
    monkeypatch.setattr(tuning, "_best_proportion", comparing)
    learner = mm.train(cohort, encoder=mm.Pretrained(patches(), size=32, trainable="lora"), steps=2, validate=False)
    assert compared == [set()] and len(cohort.take(np.concatenate(batches)).classes) == 6
    assert list(learner.record.facts["training"]["stages"])[:2] == ["tuning", "tuning 2"]


@pytest.mark.parametrize("proportion", [0.0, 1.0])
def test_a_network_without_weight_is_not_kept(proportion, monkeypatch):
    monkeypatch.setattr(tuning, "_best_proportion", lambda *_: proportion)
    learner = mm.train(spots(4, 0), encoder=mm.Pretrained(patches(), size=32), tune=True, steps=1, validate=False)
    assert not isinstance(learner.encoder, Tuned)
    assert same_weights(learner.encoder.backbone.network, patches()) == (proportion == 0)


def test_unlabelled_pictures_join_and_count_as_seen():
    options, more = {"encoder": mm.Pretrained(patches(), size=32), "steps": 1, "validate": False}, spots(3, 7)
    alone, joined = (mm.train(spots(3, 0), tune=True, unlabelled=each, **options) for each in (None, more))
    assert not same_weights(alone.encoder.tuned.backbone, joined.encoder.tuned.backbone)
    with pytest.raises(mm.InputError, match="train"):
        mm.evaluate(more, joined, shots=1, count=2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tune": "head"}, "none of"),
        ({"tune": True, "encoder": "conv4"}, "cannot be tuned"),
        ({"tune": True, "steps": 0}, "steps above 0"),
        ({"tune": True, "unlabelled": spots(3, 0)}, "held out"),
        ({"unlabelled": spots(2, 1)}, "tune=True"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(mm.InputError, match=cause):
        mm.train(spots(3, 0), **{"encoder": mm.Pretrained(patches(), size=32), "steps": 1} | options)


def test_the_contrastive_loss_is_lightlys():
    reference = pytest.importorskip("lightly.loss", reason="needs the extra metamed[pretrain]").NTXentLoss(0.2)
    first, second = torch.randn(2, 7, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(SimCLR.contrast(None, first, second), reference(first, second))


def test_the_poolings_settings_are_saved_for_both_networks(tmp_path):
    cohort = spots(3, 0).with_column("label", [None, *spots(3, 0).table.label[1:]])
    encoder = mm.Pretrained(patches(), size=32, pooling={"size": 8})
    learner = mm.train(mm.ClassEpisodes(cohort, count=1), encoder=encoder, tune=True, validate=False)
    learner.save(tmp_path / "l")
    torch.testing.assert_close(mm.load(tmp_path / "l", model=patches()).embed(cohort), learner.embed(cohort))


def test_larger_patches_see_the_picture_at_half_its_size(tmp_path):
    encoder = mm.Pretrained("test_vit", weights=False, size=224).setup_from_tensor(torch.empty(0))
    recipe, coarse = with_larger_patches(encoder.recipe, original := encoder.backbone.built())
    (small := copy.deepcopy(original)).set_input_size(img_size=(112, 112))
    pictures = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(coarse(pictures), small(torch.nn.functional.avg_pool2d(pictures, 2)))
    assert recipe.shapes[-1][1:] == (7, 7)
    _, precise = with_larger_patches(encoder.recipe, copy.deepcopy(original).double())
    assert {each.dtype for each in precise.parameters()} == {torch.float64}

    cohort = spots(3, 0, each=3)
    predictor = mm.adapt(cohort, mm.train(cohort, encoder=encoder, tune=True, steps=1, validate=False))
    predictor.save(tmp_path / "p")
    torch.testing.assert_close(mm.load(tmp_path / "p").scores(cohort), predictor.scores(cohort))
    assert predictor.explain(cohort.take([0]))[0].weights.notna().all()
