"""Meta-training beside learn2learn, higher, TorchOpt and easyfsl: the same networks and episodes, on synthetic data.

The contenders take turns, and each one's best of several runs counts. For MAML the peers get their episode ready-made,
while metamed samples its own and also fits its prior. For prototypes, all of them sample.
"""

import argparse
import time
import warnings
from functools import partial
from typing import NamedTuple

import higher
import numpy as np
import torch
from common import print_header, print_row, task_sampler
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import metamed as mm

with warnings.catch_warnings(action="ignore"):
    import learn2learn
    import torchopt
    from easyfsl.methods import PrototypicalNetworks

WAYS, SHOTS, INNER_STEPS, INNER_LR, ROWS, REPEATS = 5, 5, 5, 0.01, 2000, 3


def two_layers():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())


def adapter():
    return nn.Sequential(nn.Linear(384, 64), nn.ReLU())


def conv4():
    def block(before):
        return nn.Sequential(nn.Conv2d(before, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(1), block(64), block(64), block(64), nn.Flatten())


class Case(NamedTuple):
    shape: tuple
    network: object
    batch: int
    steps: int
    queries: int = 5

    def data(self):
        inputs = np.random.default_rng(0).random((ROWS, *self.shape), "float32")
        return torch.from_numpy(inputs), torch.arange(ROWS) % 100


def with_higher(network, support, query):
    inner = torch.optim.SGD(network.parameters(), lr=INNER_LR)
    with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (fast, optimiser):
        for _ in range(INNER_STEPS):
            optimiser.step(cross_entropy(fast(support[0]), support[1]))
        cross_entropy(fast(query[0]), query[1]).backward()


def with_learn2learn(network, support, query):
    fast = learn2learn.algorithms.MAML(network, lr=INNER_LR).clone()
    for _ in range(INNER_STEPS):
        fast.adapt(cross_entropy(fast(support[0]), support[1]))
    cross_entropy(fast(query[0]), query[1]).backward()


def with_torchopt(network, support, query):
    start, inner = torchopt.extract_state_dict(network, by="reference"), torchopt.MetaSGD(network, lr=INNER_LR)
    for _ in range(INNER_STEPS):
        inner.step(cross_entropy(network(support[0]), support[1]))
    cross_entropy(network(query[0]), query[1]).backward()
    torchopt.recover_state_dict(network, start)


def peers_maml(episode, case, inputs, _):
    network = nn.Sequential(case.network(), nn.Linear(64, WAYS))
    outer = torch.optim.Adam(network.parameters())
    support, query = ((inputs[: WAYS * count], torch.arange(WAYS * count) % WAYS) for count in (SHOTS, case.queries))
    for _ in range(case.steps):
        outer.zero_grad()
        for _ in range(case.batch):
            episode(network, support, query)
        outer.step()


def easyfsl_prototypes(case, inputs, labels):
    dataset = list(zip(inputs, labels.tolist(), strict=True))
    sampler = task_sampler(argparse.Namespace(get_labels=labels.tolist), WAYS, SHOTS, case.queries, case.steps)
    model = PrototypicalNetworks(case.network())
    outer = torch.optim.Adam(model.parameters())
    for x, y, queries, truth, _ in DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn):
        outer.zero_grad()
        model.process_support_set(x, y)
        cross_entropy(model(queries), truth).backward()
        outer.step()


def learn2learn_prototypes(case, inputs, labels):
    dataset, steps = learn2learn.data.MetaDataset(TensorDataset(inputs, labels)), learn2learn.data.transforms
    chosen = steps.FusedNWaysKShots(dataset, WAYS, SHOTS + case.queries)
    tasks = learn2learn.data.Taskset(dataset, [chosen, steps.LoadData(dataset), steps.RemapLabels(dataset)])
    network = case.network()
    outer, shown = torch.optim.Adam(network.parameters()), torch.arange(SHOTS + case.queries).repeat(WAYS) < SHOTS
    for _ in range(case.steps):
        x, y = tasks.sample()
        features = network(x)
        classifier = learn2learn.nn.PrototypicalClassifier(features[shown], y[shown])
        outer.zero_grad()
        cross_entropy(classifier(features[~shown]), y[~shown]).backward()
        outer.step()


def with_metamed(method, case, inputs, labels):
    episodes = mm.ClassEpisodes(mm.Cohort.from_arrays(inputs, labels), ways=WAYS, shots=SHOTS, queries=case.queries)
    learner = method(mm.Conv4(channels=1) if case.network is conv4 else case.network())
    mm.train(episodes, learner, steps=case.steps, batch=case.batch, validate=False, device="cpu")


MAML = {
    "metamed": partial(with_metamed, partial(mm.MAML, inner_steps=INNER_STEPS, inner_lr=INNER_LR)),
    "learn2learn": partial(peers_maml, with_learn2learn),
    "higher": partial(peers_maml, with_higher),
    "TorchOpt": partial(peers_maml, with_torchopt),
}
PROTOTYPES = {
    "metamed": partial(with_metamed, mm.ProtoNet),
    "learn2learn": learn2learn_prototypes,
    "easyfsl": easyfsl_prototypes,
}
CASES = {
    "maml-small": (MAML, Case((64,), two_layers, batch=32, steps=20)),
    "maml-features": (MAML, Case((384,), adapter, batch=32, steps=20)),
    "maml-conv4": (MAML, Case((1, 28, 28), conv4, batch=4, steps=5)),
    "protonet-conv4": (PROTOTYPES, Case((1, 28, 28), conv4, batch=1, steps=60, queries=15)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all")
    names, columns = parser.parse_args().case or CASES, [*MAML, "easyfsl"]
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}. Milliseconds a step.\n")
    print_header("Case", *columns, "Times the fastest peer")
    for name in names:
        contenders, case = CASES[name]
        data, best = case.data(), dict.fromkeys(contenders, np.inf)
        for contender in [*contenders] * REPEATS:
            start = time.perf_counter()
            contenders[contender](case, *data)
            best[contender] = min(best[contender], 1000 * (time.perf_counter() - start) / case.steps)
        peer = min(spent for contender, spent in best.items() if contender != "metamed")
        print_row(name, *(best.get(each, "") for each in columns), f"{peer / best['metamed']:.2f}")
