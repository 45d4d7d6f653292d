"""Train a learner in a plain PyTorch loop, and compare it with one that `train` made. The pictures are synthetic."""

import sys
import tempfile

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 300
torch.manual_seed(0)

with tempfile.TemporaryDirectory() as folder:
    cohort = mm.synthetic_lesions(folder, size=24)  # For your own: mm.Cohort.read("manifest.csv")
    common, rare = cohort.split(classes=["lobed dotted", "lobed ringed", "oval striped"])
    episodes = mm.ClassEpisodes(common, ways=5, shots=2, queries=4, count=steps)

    learner = mm.ProtoNet(mm.Conv4(width=16))
    optimizer = torch.optim.Adam(learner.parameters(), lr=3e-3)
    for step, (support_x, support_y, query_x, query_y) in enumerate(DataLoader(episodes.tensors(), batch_size=None)):
        loss = cross_entropy(learner(support_x, support_y, query_x), query_y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    learners = {
        "own loop": learner.fit(common),  # It changes no weight. It notes the training classes and their patients.
        "train": mm.train(episodes, mm.ProtoNet(mm.Conv4(width=16)), lr=3e-3, validate=False),
    }
    print(mm.evaluate(rare, learners, shots=5, count=max(5, steps // 6), calibration=False))
