"""A new learner in one file. Run it to check it, or put it beside metamed's own:

metamed evaluate DATA --novel a,b --plugin examples/new_learner.py --learner tight --learner protonet
"""

import torch
from torch import nn

import metamed as mm


@mm.register("tight")
class TightPrototypes(mm.Learner):
    """Prototypes compared by cosine, with an auxiliary loss that pulls each query towards its own prototype."""

    def __init__(self, encoder=None, *, pull=0.5):
        super().__init__(encoder)
        self.pull = pull

    def build(self, width):
        self.scale = nn.Parameter(torch.tensor(10.0))

    def adapt(self, support):
        return {"prototypes": nn.functional.normalize(support.y.T @ self.encoder(support.inputs))}

    def score(self, state, inputs):
        return self.scale * nn.functional.normalize(self.encoder(inputs)) @ state["prototypes"].T

    def loss(self, episode):
        support, query = self.prepare(episode)
        scores = self.score(self.adapt(support), query.inputs)
        gap = 1 - (scores / self.scale * query.y).sum(dim=1).mean()
        return self.target.loss(scores, query.y) + self.pull * self.logged("gap", gap)


if __name__ == "__main__":
    mm.testing.check_learner(TightPrototypes())
    mm.testing.check_learner(TightPrototypes(mm.Conv4(channels=1, width=8)))
    print("It keeps the contract.")
