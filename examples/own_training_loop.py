"""Train a learner in a loop of your own. The pictures are synthetic."""

import sys
import tempfile

import torch
from torch.utils.data import DataLoader

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 300
torch.manual_seed(0)

with tempfile.TemporaryDirectory() as folder:
    common, rare = mm.synthetic_lesions(folder, size=24).split(classes=["lobed dotted", "lobed ringed", "oval striped"])

    learner = mm.MatchingNet(mm.Conv4(width=16))
    learner.fit(common)  # Creates the parameters, so it comes before the optimiser.
    optimizer = torch.optim.Adam(learner.parameters(), lr=3e-3)

    episodes = mm.ClassEpisodes(common, ways=5, shots=2, queries=4, count=steps)
    for step, episode in enumerate(DataLoader(episodes, batch_size=None)):
        optimizer.zero_grad()
        loss = learner.loss(episode)
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    learner.fit(common)  # Again, since what it knows of the training classes depends on the weights.
    print(mm.evaluate(rare, learner, shots=5, count=max(5, steps // 6)))
