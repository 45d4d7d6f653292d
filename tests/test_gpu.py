"""The verbs on a GPU: a real one where there is one, and otherwise the simulation."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import blobs, mlp

import metamed as mm

pytestmark = pytest.mark.slow


def pictures(seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(32) % 4
    arrays = (rng.random((4, 3, 16, 16))[labels] + rng.random((32, 3, 16, 16))) / 2
    return mm.Cohort.from_arrays(arrays.astype("float32"), [f"{seed}.{each}" for each in labels])


def table(seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(48) % 4
    columns = {"age": rng.normal(labels), "pulse": rng.normal(labels % 2), "smokes": rng.choice(["yes", "no"], 48)}
    return mm.Cohort.read(pd.DataFrame(columns | {"label": [f"{seed}.{each}" for each in labels]}), patient="each-row")


def vectors(seed=0):
    return blobs(seed=seed)


def backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.Tanh())


def is_on_a_gpu(learner):
    return all(each.is_cuda for each in learner.parameters())


CASES = {  # The data, the learner, and what `load` needs.
    "a table": (table, lambda: mm.Ridge(), dict),
    "a frozen backbone": (
        pictures,
        lambda: mm.Ridge(mm.Pretrained(backbone(), size=32)),
        lambda: {"model": backbone()},
    ),
    "an inner loop": (pictures, lambda: mm.MAML(mm.Conv4(width=4), test_steps=2), dict),
    "a black box": (vectors, lambda: mm.MANN("embeddings"), dict),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verbs_use_it_and_answer_as_a_cpu_does(case, gpu, tmp_path):
    data, learner, modules = CASES[case]
    learner, new = mm.train(data(), learner(), steps=2, batch=3, validate=case == "a table"), data(1)
    mm.evaluate(new, learner, shots=2, count=2, baselines=False)
    predictor = mm.adapt(new, learner)
    predictor.save(tmp_path / "p")
    here, there = (mm.load(tmp_path / "p", device=device, **modules()) for device in ("cpu", None))
    assert is_on_a_gpu(learner) and is_on_a_gpu(there.learner) and not is_on_a_gpu(here.learner)
    for each in (here, there):
        np.testing.assert_allclose(each.predict_proba(data(2)), predictor.predict_proba(data(2)), atol=0.05)


@pytest.mark.parametrize("data", [table, vectors])
def test_adapting_without_training(data, gpu):
    predictor = mm.adapt(data(), encoder="embeddings" if data is vectors else None)
    assert is_on_a_gpu(predictor.learner) and len(predictor.predict(data(1))) == len(data(1))


def test_finetune_trains_on_further_classes(gpu):
    learner = mm.train(table(), "finetune", steps=1, validate=False)
    assert is_on_a_gpu(mm.train(table(1), learner, steps=1, validate=False))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, inputs):
        outputs = self.lstm(inputs.unflatten(1, (-1, 2)))[0]
        if outputs.requires_grad and not self.training:
            assert not torch.backends.cudnn.enabled, "cuDNN cannot differentiate an LSTM in eval mode"
        return outputs[:, -1]


@pytest.mark.parametrize("name", ["maml", "pmf"])
def test_an_lstm_adapts_in_eval_mode(name, gpu):
    learner = mm.train(blobs(), name, encoder=Recurrent(), steps=1, validate=False)
    assert is_on_a_gpu(mm.adapt(blobs(seed=1), learner).learner) and torch.backends.cudnn.enabled


def test_divergence_is_traced_to_its_step(gpu):
    with pytest.raises(mm.InputError, match="diverged at step 1:"):
        mm.train(blobs(), mm.MAML(mlp(), inner_lr=1e30), steps=3, validate=False)


@pytest.mark.parametrize(
    ("data", "learner"), [(vectors, lambda: mm.Ridge(mlp())), (pictures, lambda: mm.MAML(mm.Conv4(width=4)))]
)
def test_a_step_uploads_its_episodes_and_waits_for_nothing(data, learner, simulated_gpu):
    def counts(steps):
        simulated_gpu.uploads.clear(), simulated_gpu.waits.clear()
        mm.train(data(), learner(), steps=steps, batch=3, validate=False)
        return simulated_gpu.uploads.copy(), simulated_gpu.waits.copy()

    (uploads, waits), (more_uploads, more_waits) = counts(1), counts(2)
    assert (more_uploads - uploads).total() == 3 * 4  # The inputs and labels of both sides.
    # The loop reads the terms of many steps together, here at the end.
    assert all(name.startswith("Trainer._read_terms") for name in more_waits - waits)


def test_the_simulation_refuses_mixed_devices_and_counts_waits(simulated_gpu):
    there = torch.ones(2).cuda()
    assert there[:1].device.type == "cuda" and (there * torch.tensor(2.0)).is_cuda and there.cpu().is_cpu
    with pytest.raises(RuntimeError, match="both"):
        there + torch.ones(2)
    with pytest.raises(TypeError, match="array"):
        there.numpy()
    mm.train(blobs(), mm.ProtoNet(mlp()), steps=1, validate=False)
    assert any(name.startswith("Trainer._read_terms") for name in simulated_gpu.waits)
