"""A method on feature maps: DN4 (Li et al., 2019), which matches the parts of pictures. The pictures are synthetic."""

import sys
import tempfile

import torch
from torch import nn

import metamed as mm


@mm.register("dn4")
class DN4(mm.Learner):
    """Each position of a query finds its nearest positions in each class's examples, wherever they lie.

    Departures: the cosines are averaged and get a learned scale, where the paper adds them up.
    """

    def __init__(self, encoder=None, *, neighbours=3):
        super().__init__(encoder)
        self.neighbours = neighbours
        self.scale = nn.Parameter(torch.tensor(20.0))

    def descriptors(self, inputs):
        """`[n, positions, d]`, each of length 1."""
        return nn.functional.normalize(self.encoder.tokens(inputs), dim=2)

    def adapt(self, support):
        descriptors = self.descriptors(support.inputs)
        members = support.y.repeat_interleave(descriptors.shape[1], dim=0)
        return {"descriptors": descriptors.flatten(0, 1), "members": members}

    def score(self, state, inputs):
        cosines = self.descriptors(inputs) @ state["descriptors"].T  # [queries, positions, descriptors]
        by_class = [cosines[:, :, members > 0] for members in state["members"].T]
        nearest = [each.topk(self.neighbours, dim=2).values.mean(dim=(1, 2)) for each in by_class]
        return self.scale * torch.stack(nearest, dim=1)


def network():
    """Any module that returns `[n, d, h, w]` is an encoder. Its `tokens` are the positions."""

    def block(channels):
        return nn.Sequential(nn.Conv2d(channels, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.LeakyReLU(0.2))

    return nn.Sequential(block(3), nn.MaxPool2d(2), block(16), nn.MaxPool2d(2), block(16))


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 300
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        cohort = mm.synthetic_lesions(folder, patients=20, size=24)
        common, rare = cohort.split(classes=["lobed dotted", "lobed ringed", "oval striped"])
        episodes = mm.ClassEpisodes(common, ways=5, shots=2, queries=3, count=steps)
        learner = mm.train(episodes, DN4(network()), lr=3e-3, validate=False)
        mm.testing.check_learner(learner, rare)
        print(mm.evaluate(rare, {"DN4": learner}, shots=5, count=max(5, steps // 6), calibration=False))
