"""`check_learner` catches a learner that breaks each rule."""

import time

import pytest
import torch
from torch import nn
from toys import mlp

import metamed as mm


class NormalisesOverQueries(mm.ProtoNet):
    def score(self, state, inputs):
        return super().score(state, inputs - inputs.mean(0))


class KeepsTheSupportSet(mm.ProtoNet):
    def adapt(self, support):
        self.prototypes = super().adapt(support)["prototypes"]
        return {"prototypes": self.prototypes}


class NeedsAutograd(mm.ProtoNet):
    def adapt(self, support):
        state = super().adapt(support)
        torch.autograd.grad(state["prototypes"].sum(), list(self.encoder.parameters()))
        return state


class FiveWaysOnly(mm.ProtoNet):
    def score(self, state, inputs):
        return super().score(state, inputs) + torch.zeros(5)


class NeedsTwoShots(mm.ProtoNet):
    def adapt(self, support):
        return {"prototypes": super().adapt(support)["prototypes"] / (support.y.sum(0)[:, None] - 1)}


class CutsTheGradient(mm.ProtoNet):
    def build(self, width):
        super().build(width)
        self.shift = nn.Parameter(torch.zeros(width))

    def adapt(self, support):
        return {"prototypes": super().adapt(support)["prototypes"] + self.shift.detach()}


class KeepsWhatIsNotSaved(mm.ProtoNet):
    factor = 1.0

    def fit(self, cohort):
        self.factor = 3.0
        return super().fit(cohort)

    def score(self, state, inputs):
        return self.factor * super().score(state, inputs)


class SwapsWeightsInPlace(mm.ProtoNet):
    def score(self, state, inputs):
        self.log_scale.data += 1
        time.sleep(0.002)
        scores = super().score(state, inputs)
        time.sleep(0.002)
        self.log_scale.data -= 1
        return scores

    def build(self, width):
        self.log_scale = nn.Parameter(torch.zeros(()), requires_grad=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "rule"),
    [
        (NormalisesOverQueries, 1),
        (KeepsTheSupportSet, 2),
        (NeedsAutograd, 2),
        (FiveWaysOnly, 3),
        (NeedsTwoShots, 3),
        (CutsTheGradient, 4),
        (KeepsWhatIsNotSaved, 5),
        (SwapsWeightsInPlace, 6),
    ],
)
def test_the_broken_rule_is_named(learner, rule, monkeypatch):
    monkeypatch.setitem(mm.LEARNERS._classes, "broken", learner)
    with pytest.raises(AssertionError, match=f"breaks rule {rule}"):
        mm.testing.check_learner(learner(mlp()))
