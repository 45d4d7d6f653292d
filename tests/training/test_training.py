import itertools
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from torch import nn
from toys import blobs, mlp, same_weights

import metamed as mm
from metamed import storage
from metamed.training import validation

pytestmark = pytest.mark.slow


def facts(learner):
    return learner.record.facts["training"]


def log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def noisy():
    return nn.Sequential(mlp(), nn.BatchNorm1d(6), nn.Dropout(0.2))


def test_the_seed_fixes_the_result_and_nothing_else_changes():
    network = noisy()
    learner, state = mm.ProtoNet(network), torch.get_rng_state()
    one, again, other = (mm.train(blobs(), learner, steps=10, validate=False, seed=seed) for seed in (0, 0, 1))
    assert same_weights(one, again) and not same_weights(one, other)
    assert torch.equal(state, torch.get_rng_state()) and not learner.width and same_weights(network, noisy())


@pytest.mark.parametrize(
    ("cohort", "held_out"), [(blobs(6), "2 classes"), (blobs(3, sites=3), "a site"), (blobs(3), "patients")]
)
def test_what_is_held_out(cohort, held_out, monkeypatch):
    fitted, fit = [], mm.Tabular.fit
    monkeypatch.setattr(mm.Tabular, "fit", lambda self, x, labels: fitted.append(len(x)) or fit(self, x, labels))
    learner = mm.train(cohort, steps=1)
    assert facts(learner)["held_out"] == held_out
    assert fitted[0] < fitted[-1] == len(cohort)
    assert learner.prior.classes == list(cohort.classes)


def test_the_starting_weights_are_kept_when_training_does_harm():
    class Harmed(mm.ProtoNet):
        def loss(self, episode):
            return -super().loss(episode)

    network = nn.Linear(8, 8)
    nn.init.eye_(network.weight)
    learner = mm.train(blobs(8, noise=1.5), Harmed(network), steps=50, lr=0.3)
    assert facts(learner)["kept_step"] == 0 and same_weights(learner.encoder.network, network)
    assert [each["step"] for each in facts(learner)["validation"]] == [0, 25, 50]


def test_named_terms_are_logged(tmp_path):
    class Penalised(mm.ProtoNet):
        def loss(self, episode):
            return super().loss(episode) + self.logged("toll", torch.tensor(7.0))

    mm.train(blobs(), Penalised(), steps=3, batch=2, run=tmp_path)
    entries = log(tmp_path)
    assert [entry["step"] for entry in entries] == [0, 1, 2, 3] and "validation accuracy" in entries[-1]
    assert all(entry["loss"] > entry["toll"] == 7 for entry in entries[1:])


def interrupt_after(monkeypatch, count):
    calls, loss = iter(range(count, -1, -1)), mm.ProtoNet.loss

    def stopping(self, episode):
        if next(calls, 1) == 0:
            raise KeyboardInterrupt
        return loss(self, episode)

    monkeypatch.setattr(mm.ProtoNet, "loss", stopping)
    # Checkpoints are spaced by time. With a clock that ticks when it is read, a slow disk cannot put them off.
    monkeypatch.setattr("metamed.training.loop.time", SimpleNamespace(monotonic=itertools.count().__next__))
    return calls


def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    def train(folder, **more):
        return mm.train(blobs(), mm.ProtoNet(noisy()), **{"steps": 120, "run": tmp_path / folder} | more)

    unbroken = train("unbroken")
    interrupt_after(monkeypatch, 90)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    with pytest.raises(mm.InputError, match="unfinished run with other data or settings"):
        train("broken", steps=121)
    assert same_weights(train("broken"), unbroken) and log(tmp_path / "broken") == log(tmp_path / "unbroken")
    train("broken", steps=2)
    assert len(log(tmp_path / "broken")) == 3


def test_a_killed_run_resumes(tmp_path):
    # Checkpoints are spaced by time, so the run dawdles, or it might end before the next one.
    script = """
import sys, time, toys, torch, metamed as mm
class Dawdle(mm.Callback):
    def on_step(self, state):
        time.sleep(0.2 * (state.step > 100))
torch.set_num_threads(1)
mm.train(toys.blobs(), mm.ProtoNet(toys.mlp()), steps=600, validate=False, run=sys.argv[1], callbacks=[Dawdle()])
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1]) as process:
        file = tmp_path / "log.jsonl"
        while process.poll() is None and not (file.exists() and file.read_text().count("\n") > 100):
            time.sleep(0.01)
        process.kill()
    stopped = storage.read(tmp_path / "checkpoint.safetensors").values["step"]
    resumed, unbroken = (
        mm.train(blobs(), mm.ProtoNet(mlp()), steps=600, validate=False, run=run) for run in (tmp_path, None)
    )
    assert 0 < stopped < 600 and same_weights(resumed, unbroken)
    assert [entry["step"] for entry in log(tmp_path)] == list(range(601))


def test_two_runs_cannot_share_a_folder(tmp_path):
    with FileLock(tmp_path / "lock"), pytest.raises(mm.InputError, match="Another run"):
        mm.train(blobs(), steps=1, run=tmp_path)


def test_a_column_that_gives_the_label_away_is_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"label": ["flu", "gout"] * 50, "age": rng.normal(50, 9, 100), "drug": ["x", "y"] * 50})
    with pytest.raises(mm.InputError, match=r'"drug" gives the label away.*ignore='):
        mm.train(mm.Cohort.read(frame))
    for options, columns in [({"ignore": "drug"}, ["age"]), ({"features": ["age", "drug"]}, ["age", "drug"])]:
        assert list(mm.train(mm.Cohort.read(frame, **options), steps=1).encoder.columns) == columns


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"learner": "mamll"}, 'Did you mean "maml"'),
        ({"validate": blobs()}, "in the training data too"),
        ({"data": blobs(2, 3)}, "validate=False"),
        ({"data": blobs(1)}, "2 labelled classes"),
        ({"data": blobs().take([])}, "2 labelled classes"),
        ({"data": "sheet.csv"}, r"Cohort\.read"),
        ({"batch": 0}, "batch"),
        ({"device": "tpu"}, "device"),
        ({"learner": mm.MAML(mlp(), inner_lr=1e30), "validate": False}, "diverged"),
        ({"learner": mm.Ridge("table"), "encoder": "conv4"}, "already"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(mm.InputError, match=cause):
        mm.train(**{"data": blobs(), "steps": 1} | options)


@pytest.mark.parametrize("name", ["protonet", "maml", "mann"])
def test_every_family_trains_on_site_episodes(name):
    episodes = mm.SiteEpisodes(blobs(3, 24, sites=3), ways=(2, 3), shots=(1, 3), count=4)
    assert set(mm.train(episodes, name, validate=False).record.facts["site_settings"]) == {
        "none",
        "one",
        "some",
        "most",
    }


@pytest.mark.parametrize("name", ["ridge", "maml", "mann"])
def test_cuda_is_the_default_and_its_files_open_on_the_cpu(name, tmp_path, gpu):
    learner = mm.train(blobs(sites=2), name, steps=2)
    predictor = mm.adapt(blobs(seed=1), learner)
    predictor.save(tmp_path / "p")
    assert next(learner.parameters()).is_cuda
    on_cpu = mm.load(tmp_path / "p", device="cpu").predict_proba(blobs(seed=2))
    assert on_cpu == pytest.approx(predictor.predict_proba(blobs(seed=2)), abs=1e-3)


def test_a_finished_or_diverged_run_is_not_resumed(tmp_path, monkeypatch):
    with pytest.raises(mm.InputError, match="diverged"):
        mm.train(blobs(), mm.MAML(mlp(), inner_lr=1e30), steps=2, validate=False, run=tmp_path)
    before, loss = mm.train(blobs(), "protonet", steps=2, validate=False, run=tmp_path), mm.ProtoNet.loss
    monkeypatch.setattr(mm.ProtoNet, "loss", lambda self, episode: -loss(self, episode))
    assert not same_weights(mm.train(blobs(), "protonet", steps=2, validate=False, run=tmp_path), before)


def test_a_class_of_one_patient_is_not_kept_in_the_learner():
    cohort = blobs().with_column("label", ["alone", *blobs().table.label[1:]])
    assert "alone" not in mm.train(cohort, steps=0).prior.classes
    assert "alone" in mm.train(cohort, steps=0, fewest_patients=1).prior.classes


def test_a_frozen_module_keeps_its_running_statistics():
    assert same_weights(mm.train(blobs(), encoder=noisy().requires_grad_(False), steps=2).encoder.network, noisy())


def test_trust_is_learned_over_the_episodes_column():
    cohort = blobs(3, 24).with_column("stain", ["a"] * 36 + ["b"] * 36)
    assert mm.train(mm.SiteEpisodes(cohort, by="stain", count=1), validate=False).record.facts["site_settings"]


@pytest.mark.parametrize(("classes", "held_out"), [((6, 5), "4 classes"), ((3, 3), "a dataset")])
def test_episodes_of_a_combined_cohort_keep_to_one_data_set(classes, held_out):
    mixed, sets = [], {name: blobs(count, seed=count + ord(name)) for name, count in zip("ab", classes, strict=True)}

    class Watching(mm.ProtoNet):
        def loaded(self, draw):
            mixed.append(draw.cohort.table.dataset.nunique() > 1)
            return super().loaded(draw)

    assert facts(mm.train(mm.Cohort.combine(sets), Watching(), steps=5))["held_out"] == held_out and not any(mixed)
    mm.train(mm.Cohort.combine(sets), Watching(), steps=5, validate=False, episodes={"within": None})
    assert any(mixed)


@pytest.mark.parametrize(
    ("gains", "random_start", "kept"),
    [
        ([[0.3, -0.1], [0.15, 0.15]], True, 50),  # Random weights: the latest.
        ([[0.3, -0.1], [0.05, 0.05]], False, 50),  # A small gain that is certain, not a larger one that is noise.
        ([[0.3, -0.1], [0, 0]], False, 0),
        ([[0, 0], [0, 0]], False, 0),  # Validation is saturated.
        ([[-1, -1], [-2, -2]], True, 25),
    ],
)
def test_a_step_is_kept_by_its_gain_against_the_noise(gains, random_start, kept):
    held = validation.given(mm.ClassEpisodes(blobs()), blobs(2, seed=1, prefix="new"))
    accuracies = dict(zip((0, 25, 50), [[0, 0], *gains], strict=True))
    assert replace(held, random_start=random_start).kept_step(accuracies) == kept


def test_a_network_that_keeps_its_starting_weights_is_not_returned_silently():
    with pytest.warns(UserWarning, match="starting weights"):
        mm.train(blobs(noise=0.001), mm.ProtoNet(mlp()), steps=2)


def test_the_record_says_how_to_repeat_a_run():
    def record(cohort, **options):
        return facts(mm.train(cohort, steps=1, validate=False, **options))

    usual, other = record(blobs()), record(blobs(seed=1), optimizer=torch.optim.SGD, precision="bfloat16")
    assert usual == record(blobs()) and usual["versions"]["torch"] in torch.__version__
    assert all(usual[key] != other[key] for key in ("optimizer", "schedule", "precision", "data"))


@pytest.mark.parametrize(("classes", "noise"), [(2, 1), (20, 0.5)])
def test_episodes_of_the_same_classes_count_as_one(classes, noise):
    assert validation.given(mm.ClassEpisodes(blobs()), blobs(classes, seed=1, prefix="new")).noise == noise


@pytest.mark.parametrize("learner", [mm.Ridge, mm.MAML, mm.ANIL])
def test_validation_scores_are_those_of_the_plain_calls(learner):
    made, held = learner(noisy()).fit(blobs()).eval(), validation.given(mm.ClassEpisodes(blobs()), blobs(3, seed=1))
    with torch.no_grad():
        loss = np.mean([made.loss(episode).item() for episode in held.episodes])
        assert held.scores(made)[0]["loss"] == pytest.approx(loss, rel=1e-4)


def test_the_seed_settles_a_built_in_encoder_but_not_weights_that_were_loaded():
    pictures = mm.Cohort.from_arrays(np.random.default_rng(0).random((12, 1, 16, 16)), np.arange(12) % 2)

    def start(encoder, seed):
        return mm.train(pictures, encoder=encoder, steps=0, validate=False, seed=seed).encoder.blocks

    loaded = mm.Conv4(1)
    loaded.load_state_dict(mm.Conv4(1).state_dict())
    assert same_weights(start(mm.Conv4(1), 3), start("conv4", 3))
    assert not same_weights(start(mm.Conv4(1), 3), start(mm.Conv4(1), 4))
    assert same_weights(start(loaded, 3), loaded.blocks)


def test_validation_takes_fewer_shots_where_its_classes_share_patients():
    # Each class has four patients, and so allows three shots. But all classes together cannot have three and a query.
    patients = {"a": [0, 1, 2, 3], "b": [0, 1, 4, 5], "c": [2, 3, 4, 5], "d": [0, 2, 4, 6], "e": [1, 3, 5, 7]}
    labels, held = zip(*((label, each) for label, own in patients.items() for each in own), strict=True)
    rng = np.random.default_rng(0)
    validation = mm.Cohort.from_arrays(rng.normal(size=(20, 4)), labels, patients=[f"v{each}" for each in held])
    training = mm.Cohort.from_arrays(rng.normal(size=(50, 4)), np.resize(list(patients), 50))
    with pytest.raises(mm.InputError, match="share so many patients"):
        mm.ClassEpisodes(validation, shots=3).draw(0)
    assert mm.train(training, steps=1, validate=validation).record.facts["training"]["validation"]
