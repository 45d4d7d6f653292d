"""A model file records how its network is built and read."""

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError

import metamed as mm
from metamed.backbones.published import published_file

PICTURES = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3), "u1")


def adapted(model, **options):
    encoder = mm.Pretrained(model, **{"weights": False, "size": 32} | options)
    return mm.adapt(mm.Cohort.from_arrays(PICTURES, list("aabb")), encoder=encoder)


def test_a_file_keeps_its_normalisation_when_timm_changes_or_drops_the_tag(tmp_path, monkeypatch):
    (predictor := adapted("test_resnet.r160_in1k")).save(tmp_path / "p")
    for known in timm.models._registry._model_pretrained_cfgs.values():
        if known.architecture == "test_resnet":
            monkeypatch.setattr(known, "mean", (0.1, 0.9, 0.1))
    monkeypatch.delitem(timm.models._registry._model_pretrained_cfgs, "test_resnet.r160_in1k")
    assert mm.load(tmp_path / "p").scores(PICTURES[:, ::-1]) == pytest.approx(predictor.scores(PICTURES[:, ::-1]))


def test_a_network_that_gains_stages_is_still_read_by_its_output(tmp_path, monkeypatch):
    with monkeypatch.context() as older:
        older.delattr(timm.models.ResNet, "forward_intermediates")
        (predictor := adapted("test_resnet")).save(tmp_path / "p")
    assert mm.load(tmp_path / "p").scores(PICTURES) == pytest.approx(predictor.scores(PICTURES))


def test_format_1_shows_by_its_sizes_that_it_was_read_by_its_output():
    from metamed.storage.migrations.format1 import migrate

    def recipe(parts):
        inner = {"encoder": "pretrained", "settings": {"trainable": False, "depths": 4, "pools": ["mean"]}}
        tree = {"settings": {"encoder": {"encoder": "bag", "settings": {"encoder": inner}}}}
        values = {"tree": tree, "learner.record._extra_state": {}, "learner.prior._extra_state": {}}
        values["learner.encoder.inner.whitening.log_weights"] = torch.zeros(parts)
        migrate("learner", values)
        return values["tree"]["settings"]["encoder"]["settings"]["encoder"]["settings"].get("recipe")

    assert recipe(4) is None
    saved = mm.Pretrained("test_resnet", weights=False, size=32, recipe=recipe(1))
    saved.load_state_dict({}, strict=False)
    assert saved.whitening.parts == [96]


def test_a_network_that_refuses_to_normalise_its_stages_is_read_without(monkeypatch):
    stages = timm.models.ResNet.forward_intermediates

    def like_hiera(self, x, norm, **options):
        assert not norm
        return stages(self, x, **options)

    monkeypatch.setattr(timm.models.ResNet, "forward_intermediates", like_hiera)
    assert len(adapted("test_resnet").learner.encoder.whitening.parts) == 20


def test_a_large_network_that_fails_at_224_pixels_gets_its_own_size(monkeypatch):
    known = timm.models._registry._model_pretrained_cfgs["test_resnet"]
    monkeypatch.setattr(known, "input_size", (3, 296, 296))
    assert adapted("test_resnet", size=None).learner.encoder.size == 224
    monkeypatch.delattr(timm.models.ResNet, "forward_intermediates")
    monkeypatch.setattr(timm.models.ResNet, "forward", lambda self, x: x.view(-1, 3, 296, 296)[:, :, 0, 0])
    assert adapted("test_resnet", size=None).learner.encoder.size == 296
    with pytest.raises(mm.InputError, match="fails on pictures of 64 pixels"):
        adapted("test_resnet", size=64)


def test_a_gated_models_error_says_how_to_get_access(monkeypatch, offline):
    def refuse(*_, revision):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.delenv("METAMED_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(mm.InputError, match=r"Ask for access at https://huggingface\.co/lab/model,.*HF_TOKEN"):
        published_file("lab/model")
