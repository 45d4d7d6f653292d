import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import GENERAL_LEARNERS, same_weights

import metamed as mm
from metamed.cli.description import describe_file
from metamed.core.modules import clone
from metamed.pretraining import outcome
from metamed.pretraining.batches import Batch, Pictures
from metamed.testing import check_learner
from tasksets.common.distortions import DRAWS, RECIPES, Distortion, distorted

pytest.importorskip("lightly", reason="needs the extra: pip install metamed[pretrain]")
from metamed.pretraining.objectives import base
from metamed.pretraining.objectives.names import OBJECTIVES

pytestmark = pytest.mark.slow


def blots(patients=24, each=2, seed=0, side=16):
    """Synthetic pictures that are brighter at the top. A patient's share a smooth pattern."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(patients, 3, 3, 3, generator=generator).repeat_interleave(each, dim=0)
    pictures = nn.functional.interpolate(coarse, side, mode="bilinear") * torch.linspace(0.9, 0.3, side)[:, None]
    pictures += 0.05 * torch.rand(pictures.shape, generator=generator)
    patient = np.arange(patients).repeat(each)
    return mm.Cohort.from_arrays(pictures, [f"c{n % 3}" for n in patient], patients=[f"p{seed}-{n}" for n in patient])


def narrow():
    torch.manual_seed(0)
    return mm.Conv4(width=8)


def taught(cohort=None, objective="simclr", **options):
    return mm.pretrain(cohort or blots(), objective, **{"encoder": narrow(), "steps": 3, "batch": 16} | options)


def vectors(encoder, cohort):
    with torch.no_grad():
        return encoder(encoder.prepare(cohort))


def log_of(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()][1:]


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name not in ("simclr-slices", "order", "captions")])
def test_each_objective_learns(name, tmp_path):
    encoder = taught(objective=name, steps=40, lr=0.01, run=tmp_path)
    losses = [entry[name] for entry in log_of(tmp_path)]
    start = 2 * (name == "moco")  # Its queue holds random vectors until then.
    assert np.mean(losses[-5:]) < 0.95 * np.mean(losses[start : start + 3])
    assert not torch.equal(next(encoder.backbone.parameters()), next(narrow().parameters()))


def test_a_sum_is_weighted(tmp_path):
    taught(objective={"vicreg": 2, "restoration": 0.5}, run=tmp_path)
    for entry in log_of(tmp_path):
        assert entry["loss"] == pytest.approx(2 * entry["vicreg"] + 0.5 * entry["restoration"])
        assert 0 < entry["spread"] <= 1


def test_the_result_depends_on_the_seed_and_not_on_labels():
    cohort, network = blots(), narrow()
    one = taught(cohort, encoder=network)
    assert same_weights(network, narrow()) and network.size is None
    assert same_weights(one, taught(cohort.without_labels()))
    assert not same_weights(one, taught(cohort, seed=1))


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, capsys):
    options, loss, calls = {"objective": "moco+jigsaw+rotation", "steps": 6}, base.WeightedSum.loss, iter(range(100))

    def interrupted(self, batch):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return loss(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(base.WeightedSum, "loss", interrupted)
        patch.setattr("metamed.training.loop.time.monotonic", lambda: 0.0)  # A checkpoint at every step.
        taught(run=tmp_path, **options)
    with pytest.raises(mm.InputError, match="other data or settings"):
        taught(run=tmp_path, augment="fundus", **options)
    assert same_weights(taught(run=tmp_path, **options), taught(**options))
    assert "from step 4" in capsys.readouterr().err


def test_byols_copy_follows_the_network():
    network = narrow()
    objective = OBJECTIVES["byol"](network, Pictures(blots(), network))
    start = network.blocks[0][0].weight.detach().clone()
    network.blocks[0][0].weight.data += 1
    objective.after_step(network)
    assert not list(objective.follower.parameters())
    torch.testing.assert_close(objective.follower[0].blocks[0][0].weight, start + 1 - base.MOMENTUM)


def test_patients_pair_with_their_own_other_pictures():
    cohort, rng = blots(each=3), np.random.default_rng(0)
    pictures, patients = Pictures(cohort, mm.Conv4(size=16)), cohort.table.patient.to_numpy()
    rows = pictures.choose(20, rng, by_patient=True)
    partners = pictures.partners(rows, rng)
    assert len(set(patients[rows])) == 20
    assert (patients[partners] == patients[rows]).all() and (partners != rows).all()
    batch = Batch(pictures, rows, RECIPES["fundus"], rng)
    assert not torch.equal(batch.view(), batch.view())


def test_volumes_give_slices():
    volumes = mm.Cohort.from_arrays(np.random.default_rng(0).random((6, 3, 1, 16, 16)))
    assert len(vectors(taught(volumes, encoder="conv4", steps=1), volumes)) == 6


@given(st.sampled_from(list(RECIPES)), st.integers(0, 1000))
def test_only_some_modalities_are_mirrored(modality, seed):
    # Three marks, one a channel, whose order around the picture only a mirror reverses.
    pictures = torch.zeros(32, 3, 32, 32)
    for channel, (y, x) in enumerate([(12, 12), (12, 18), (18, 15)]):
        pictures[:, channel, y : y + 2, x : x + 2] = 1
    torch.manual_seed(seed)
    changed = distorted(pictures, RECIPES[modality], torch.rand(32, DRAWS))
    y, x = torch.unravel_index(changed.flatten(2).argmax(dim=2), (32, 32))
    clockwise = (x[:, 1] - x[:, 0]) * (y[:, 2] - y[:, 0]) > (y[:, 1] - y[:, 0]) * (x[:, 2] - x[:, 0])
    assert clockwise.all() == (modality in ("radiograph", "drawing", None))
    assert 0 <= changed.min() <= changed.max() <= 1


def test_a_quarter_turn_is_torchs():
    pictures, draws = torch.rand(2, 3, 8, 8), torch.full((2, DRAWS), 0.5).index_fill(1, torch.tensor(1), 1)
    turned = distorted(pictures, Distortion(False, 90, (1, 1), 0, 0, 0), draws)
    torch.testing.assert_close(turned, pictures.rot90(1, (2, 3)))


def test_variety_counts_directions():
    torch.manual_seed(0)
    assert outcome.variety(torch.randn(4000, 6)) == pytest.approx({"spread": 1, "directions": 6}, rel=0.01)
    assert not outcome.collapsed(outcome.variety(torch.randn(100, 3)))
    assert outcome.collapsed(outcome.variety(torch.randn(100, 1) * torch.randn(6)))
    assert outcome.collapsed(outcome.variety(1 + 1e-4 * torch.randn(100, 6)))


def test_collapse_is_reported(tmp_path):
    bottleneck = nn.Sequential(nn.Flatten(), nn.Linear(768, 1), nn.Linear(1, 8))
    with pytest.warns(UserWarning, match="collapsed"):
        taught(encoder=bottleneck).save(tmp_path / "encoder.safetensors")
    assert "collapsed" in describe_file(tmp_path / "encoder.safetensors")


@pytest.mark.parametrize("kind", ["conv4", "timm", "module"])
def test_a_saved_encoder_gives_the_same_vectors(kind, tmp_path, offline):
    def module():
        return nn.Sequential(nn.Flatten(), nn.Linear(768, 8))

    timm = mm.Pretrained("test_resnet", weights=False, trainable=True, size=32)
    encoder = taught(objective="byol+restoration", encoder={"conv4": narrow(), "timm": timm, "module": module()}[kind])
    encoder.save(tmp_path / "encoder.safetensors")
    code = {"encoder": module()} if kind == "module" else {}
    loaded, others = mm.load(tmp_path / "encoder.safetensors", **code), blots(seed=1)
    pictures = torch.rand(3, 3, encoder.size, encoder.size)
    torch.testing.assert_close(loaded.prepare_pixels(pictures), encoder.prepare_pixels(pictures))
    torch.testing.assert_close(vectors(loaded, others), vectors(encoder, others))
    assert not any(each.requires_grad for each in loaded.backbone.parameters())
    assert clone(loaded).settings["network"] is loaded.backbone
    assert loaded.make_extractor().key != taught(encoder=loaded).make_extractor().key


@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_every_learner_accepts_it(name):
    learner = mm.train(blots(), name, encoder=taught(steps=0), steps=1, validate=False)
    assert len(mm.adapt(blots(seed=1), learner).predict(blots(4, seed=2))) == 8


def test_frozen_and_unfrozen_keep_the_contract():
    encoder = taught()
    check_learner(mm.Ridge(encoder), blots())
    trained = mm.train(blots(), "protonet", encoder=encoder.unfrozen(), steps=2, validate=False)
    assert not same_weights(trained.encoder, encoder.backbone.network)
    assert same_weights(encoder, taught())


def test_patients_that_pretraining_saw_are_refused(tmp_path):
    seen, labelled, file = blots(), blots(seed=1), tmp_path / "encoder.safetensors"
    encoder = taught(seen.without_labels(), run=tmp_path / "encoder.run")
    encoder.save(file)
    trained = mm.train(labelled, encoder=mm.load(file), steps=1, run=tmp_path / "learner.run")
    trained.save(tmp_path / "learner.safetensors")
    further = taught(labelled, encoder=encoder)
    learners = [mm.Ridge(encoder), mm.Ridge(encoder.unfrozen()), mm.Ridge(further), mm.adapt(labelled, encoder=encoder)]
    for learner in [*learners, mm.load(tmp_path / "learner.safetensors")]:
        with pytest.raises(mm.InputError, match="figures would be false"):
            mm.evaluate(seen, learner)
    (handed_on := tmp_path / "handed-on.safetensors").write_bytes(file.read_bytes())
    with pytest.raises(mm.InputError, match="figures would be false"):
        mm.evaluate(seen, mm.Ridge(mm.load(handed_on)), count=2)
    assert not any(secret.encode() in file.read_bytes() for secret in (str(tmp_path), "p0-"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "simclear"}, 'Did you mean "simclr"'),
        ({"objective": {"byol": 0}}, "weights above 0"),
        ({"augment": "xray"}, "no modality"),
        ({"objective": "order"}, "needs volumes of 3 slices"),
        ({"objective": "captions"}, "go together"),
        ({"objective": "captions", "captions": "report"}, "no column"),
        ({"batch": 1}, "at least 4"),
        ({"size": 32}, "built already"),
        ({"encoder": "self-taught"}, "comes from pretrain"),
        ({"encoder": nn.Flatten()}, "weights to train"),
        ({"encoder": nn.Linear(5, 5)}, r"fails on inputs of the shape \(3, 16, 16\)"),
        ({"encoder": nn.Sequential(nn.Conv2d(3, 4, 1), nn.Flatten(0))}, "one vector"),
        ({"cohort": blots(each=1), "objective": "simclr-patient"}, "several pictures"),
        ({"cohort": mm.Cohort.from_arrays(np.eye(8))}, "no picture"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(mm.InputError, match=message):
        taught(**options)


def test_rotation_warns_where_there_is_no_up():
    with pytest.warns(UserWarning, match="no up"):
        taught(objective="rotation", augment="microscopy")


def test_the_extra_is_named_when_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightly", None)
    with pytest.raises(mm.InputError, match="pip install"):
        taught()


def test_importing_lightly_opens_no_connection():
    watch = "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(3))"
    code = f"import os, sys; {watch}; import metamed.pretraining.objectives.names"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("label_type", ["number", "multilabel"])
def test_made_up_episodes_ignore_the_type_of_label(label_type):
    pictures = np.random.default_rng(0).random((24, 4, 4, 3), np.float32)
    labels = np.arange(24.0) if label_type == "number" else np.eye(2)[np.arange(24) % 2]
    cohort = mm.Cohort.from_arrays(pictures, labels, label_type=label_type)
    for episodes in mm.ViewEpisodes(cohort, ways=2), mm.ClusterEpisodes(cohort, nn.Flatten(), clusters=2, partitions=1):
        assert episodes.cohort.label_type == "class" and episodes.draw(0).support.y.shape[1] == 2


def test_a_weight_must_be_a_number(lesions):
    with pytest.raises(mm.InputError, match="weights above 0"):
        mm.pretrain(lesions, {"simclr": "heavy"})


def test_view_episodes_train_a_network_without_labels():
    episodes = mm.ViewEpisodes(blots().without_labels(), ways=3, count=8)
    before, after = (mm.train(episodes, "protonet", encoder=narrow(), steps=n, validate=False) for n in (0, 2))
    assert not same_weights(before.encoder, after.encoder) and not after.known
    assert not mm.ClusterEpisodes(blots(), nn.Flatten(), clusters=2, partitions=2).class_groups()
