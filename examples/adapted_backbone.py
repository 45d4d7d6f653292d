"""A method that adapts the network itself to each task, with no copy of it. The pictures are synthetic.

`descend` returns new values for some parameters, and `call` runs the network with those in place of its own. The
network never changes, so threads can share it, and the outer loss can be differentiated through the inner steps.
"""

import sys
import tempfile

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import metamed as mm
from metamed.nn.inner import call, descend


@mm.register("adapted-norms")
class AdaptedNorms(mm.Learner):
    """Prototypes, after a few gradient steps on the scales and shifts of the network's group norms."""

    def __init__(self, encoder=None, *, inner_steps=2, inner_lr=0.1):
        super().__init__(encoder)
        self.inner_steps, self.inner_lr = inner_steps, inner_lr

    def norms(self):
        """The parameters that a task may change, by their names in the encoder."""
        layers = {name: layer for name, layer in self.encoder.named_modules() if isinstance(layer, nn.GroupNorm)}
        return {key: each for name, layer in layers.items() for key, each in layer.named_parameters(name)}

    def adapt(self, support):
        def support_loss(parameters):
            vectors = call(self.encoder, parameters, support.inputs)
            return cross_entropy(logits(vectors, mm.nn.class_means(vectors, support.y)), support.y)

        adapted = descend(support_loss, self.norms(), self.inner_steps, self.inner_lr)
        vectors = call(self.encoder, adapted, support.inputs)
        return adapted | {"prototypes": mm.nn.class_means(vectors, support.y)}

    def score(self, state, inputs):
        adapted = {name: state[name] for name in self.norms()}
        return logits(call(self.encoder, adapted, inputs), state["prototypes"])


def logits(vectors, prototypes):
    return 10 * mm.nn.cosines(vectors, prototypes)


def network():
    def block(channels):
        return nn.Sequential(nn.Conv2d(channels, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(3), block(16), block(16))


if __name__ == "__main__":
    steps = int(sys.argv[1]) if sys.argv[1:] else 300
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        cohort = mm.synthetic_lesions(folder, patients=20, size=24)
        common, rare = cohort.split(classes=["lobed dotted", "lobed ringed", "oval striped"])
        episodes = mm.ClassEpisodes(common, ways=5, shots=2, queries=3, count=steps)
        learner = mm.train(episodes, AdaptedNorms(network()), lr=3e-3, validate=False)
        mm.testing.check_learner(learner, rare)
        print(mm.evaluate(rare, {"adapted norms": learner}, shots=5, count=max(5, steps // 6), calibration=False))
