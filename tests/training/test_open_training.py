"""A user's optimiser, schedule, precision and callbacks, and runs that resume with them."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler
from toys import GENERAL_LEARNERS, blobs, mlp, same_weights

import metamed as mm
from metamed.nn.functional import ridge
from metamed.training.callbacks import Callback, EarlyStopping, TensorBoard
from metamed.training.loop import Trainer
from metamed.training.run import Run
from metamed.training.updates import Updates

pytestmark = pytest.mark.slow


def sgd(weights):
    return optim.SGD(weights, lr=0.05, momentum=0.9)


def one_cycle(optimizer, steps):
    return lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)


class Listener(Callback):
    def __init__(self, fail_at=None):
        self.heard, self.fail_at = [], fail_at

    def on_start(self, state):
        self.heard.append(("start", state.step))

    def on_step(self, state):
        if state.step == self.fail_at:
            raise KeyboardInterrupt
        state.notes["total"] = state.notes.get("total", 0) + state.loss
        self.heard.append(("step", state.step))

    def on_validation(self, state):
        self.heard.append(("validation", state.step))

    def on_end(self, state):
        self.heard.append(("end", state.notes["total"]))

    def close(self):
        self.heard.append("closed")


@pytest.fixture
def every_step_is_saved(monkeypatch):
    monkeypatch.setattr(Trainer, "_next_save", property(lambda _: 0, lambda *_: None), raising=False)


@pytest.mark.parametrize("schedule", [None, one_cycle])
def test_training_equals_a_plain_loop_with_the_same_optimiser(schedule):
    episodes, learner, listener = mm.ClassEpisodes(blobs(), count=6), mm.ProtoNet(mlp()).setup(blobs()), Listener()
    trained = mm.train(episodes, learner, validate=False, optimizer=sgd, schedule=schedule, callbacks=[listener])
    optimizer, losses = sgd(learner.parameters()), []
    scheduler = schedule(optimizer, 6) if schedule else lr_scheduler.ConstantLR(optimizer, 1)
    for episode in episodes:
        optimizer.zero_grad()
        losses.append(learner.loss(episode))
        losses[-1].backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(list(trained.parameters()), list(learner.parameters()))
    steps = [("step", step) for step in range(1, 7)]
    assert listener.heard == [("start", 0), *steps, ("end", pytest.approx(sum(losses).item())), "closed"]


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": sgd, "schedule": one_cycle},
        {"optimizer": optim.NAdam, "schedule": lambda made, _: lr_scheduler.MultiStepLR(made, [3, 28])},
        {"optimizer": optim.AdamW, "schedule": lambda made, _: lr_scheduler.ReduceLROnPlateau(made, "max", patience=0)},
        {"precision": "bfloat16"},
        {"precision": "float16"},
    ],
)
def test_it_resumes_exactly(options, tmp_path, every_step_is_saved):
    def train(listener, run=tmp_path, **more):
        return mm.train(blobs(), mm.ProtoNet(mlp()), steps=30, run=run, callbacks=[listener], **options | more)

    unbroken = train(whole := Listener(), None)
    with pytest.raises(KeyboardInterrupt):
        train(broken := Listener(fail_at=27))
    with pytest.raises(mm.InputError, match="other data or settings"):
        train(Listener(), optimizer=optim.Adagrad, schedule=None)
    assert same_weights(train(resumed := Listener()), unbroken) and broken.heard[-1] == "closed"
    assert resumed.heard == [("start", 26), *whole.heard[-7:]]


@pytest.mark.parametrize(
    "draw", [lambda: torch.rand(()), np.random.rand, random.random, np.random.default_rng().random]
)
def test_a_dataset_with_random_transforms_and_an_unseeded_network_resume(draw, tmp_path, every_step_is_saved):
    class Jittered(list):
        def __getitem__(self, index):
            return torch.tensor(blobs_[index]) + float(draw()), index % 6

    def train(listener):
        cohort, learner = mm.Cohort.from_dataset(Jittered(range(72))), mm.ProtoNet(nn.Linear(8, 4))
        mm.train(cohort, learner, steps=4, validate=False, run=tmp_path, callbacks=[listener])

    blobs_ = blobs().source.array
    with pytest.raises(KeyboardInterrupt):
        train(Listener(fail_at=3))
    train(resumed := Listener())
    assert resumed.heard[0] == ("start", 2)


@pytest.mark.parametrize("broken_stage", ["pooling", "learner"])
def test_stages_share_a_folder_and_resume_where_they_stopped(broken_stage, tmp_path, every_step_is_saved):
    def train(folder, broken=None):
        learner, episodes, state, taken = mm.ProtoNet(mlp()).setup(blobs()), mm.ClassEpisodes(blobs()), None, {}
        with Run(folder, "signature").claimed() as run:
            for stage in ("pooling", "learner"):
                listener, groups = (
                    Listener(fail_at=3 if stage == broken else None),
                    [{"params": [*learner.parameters()]}],
                )
                options = {"run": run, "callbacks": [listener], "stage": stage, "after": state}
                state = Trainer(learner, episodes.draw, Updates(groups, 4), 4, 1, 0, **options).train()
                taken[stage] = sum(each[0] == "step" for each in listener.heard)
        log = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
        return learner, log, state.notes, taken

    unbroken, log, notes, _ = train(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", broken_stage)
    resumed, resumed_log, resumed_notes, taken = train(tmp_path / "broken")
    assert same_weights(resumed, unbroken) and resumed_log == log and resumed_notes == notes
    assert [(each["stage"], each["step"]) for each in log] == [(s, n) for s in ("pooling", "learner") for n in range(5)]
    assert list(taken.values()) == {"pooling": [2, 4], "learner": [0, 2]}[broken_stage]


def test_the_step_that_is_chosen_is_kept():
    class Snapshot(mm.Callback):
        def on_validation(self, state):
            weights[state.step] = [each.detach().clone() for each in state.module.parameters()]

    learner, weights = mm.ProtoNet(mlp()).setup(blobs()), {}
    updates = Updates([{"params": [*learner.parameters()]}], 30)
    trainer = Trainer(learner, mm.ClassEpisodes(blobs()).draw, updates, 30, 1, 0)
    trainer = replace(trainer, validate=lambda: ({"accuracy": 0, "loss": 0}, [0]), callbacks=[Snapshot()])
    trainer.choose = lambda accuracies: min(max(accuracies), 25)
    assert trainer.train().kept_step == 25 and list(weights) == [0, 25, 30]
    assert all(map(torch.equal, learner.parameters(), weights[25]))
    assert json.loads(json.dumps(trainer.updates.description))["optimizer"]["groups"][0]["betas"] == [0.9, 0.999]


def test_a_run_from_another_trained_learner_is_not_resumed(tmp_path, every_step_is_saved):
    one, other = (mm.train(blobs(), mm.ProtoNet(mlp(seed=seed)), steps=0, validate=False) for seed in (0, 1))
    with pytest.raises(KeyboardInterrupt):
        mm.train(blobs(), one, steps=4, validate=False, run=tmp_path, callbacks=[Listener(fail_at=3)])
    with pytest.raises(mm.InputError, match="other data or settings"):
        mm.train(blobs(), other, steps=4, validate=False, run=tmp_path)


@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_every_learner_trains_in_bfloat16(name):
    network, seen = nn.Sequential(mlp(), nn.BatchNorm1d(6), nn.Linear(6, 6)), set()
    network[2].register_forward_hook(lambda *given: seen.add(given[2].dtype))
    learner = mm.train(blobs(), name, encoder=network, steps=2, validate=False, precision="bfloat16")
    assert torch.bfloat16 in seen and {each.dtype for each in learner.parameters()} == {torch.float32}
    assert not same_weights(learner.encoder.network[0], network[0])


def test_autocast_and_no_grad_around_the_call_only_set_the_precision():
    asked = mm.train(blobs(), mm.Ridge(mlp()), steps=5, validate=False, precision=torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        assert same_weights(mm.train(blobs(), mm.Ridge(mlp()), steps=5, validate=False), asked)


def test_a_solve_stays_in_float32():
    x, y = torch.randn(9, 20, generator=torch.Generator().manual_seed(0)).bfloat16(), torch.eye(9)
    with torch.autocast("cpu", torch.bfloat16):
        found = ridge(x, y, torch.ones(9), 0.5)
    torch.testing.assert_close(found, ridge(x.float(), y, torch.ones(9), 0.5), rtol=0, atol=0)


def test_early_stopping_and_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    callbacks = [EarlyStopping(patience=2), TensorBoard(tmp_path)]
    facts = mm.train(blobs(noise=0.01), "protonet", steps=200, callbacks=callbacks).record.facts["training"]
    assert facts["steps"] == 50 and [each["step"] for each in facts["validation"]] == [0, 25, 50]
    written = events.EventAccumulator(str(tmp_path / "learner")).Reload()
    assert [each.step for each in written.Scalars("training/loss") if math.isfinite(each.value)] == list(range(1, 51))
    assert [each.value for each in written.Scalars("validation/accuracy")] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimizer": sgd, "lr": 0.1}, "no lr="),
        ({"optimizer": sgd(mlp().parameters())}, "as a function"),
        ({"optimizer": lambda _: sgd(mlp().parameters())}, "works on a copy"),
        ({"optimizer": optim.LBFGS}, "closure"),
        ({"schedule": lambda *_: 0.1}, "schedulers"),
        ({"precision": "bfloat"}, "bfloat16"),
        ({"callbacks": [print]}, "Callback"),
        ({"callbacks": [EarlyStopping()]}, "needs validation"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(mm.InputError, match=cause):
        mm.train(blobs(), steps=1, validate=False, **options)
