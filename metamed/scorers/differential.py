"""Profiles of any number of classes: from descriptions, from patients, and from training."""

import pandas as pd

from metamed.learners.base import Learner, State
from metamed.learners.terms.differential import Differential
from metamed.learners.terms.profiles import Profiles
from metamed.scorers.options import AdaptOptions
from metamed.scorers.plain import PlainScorer
from metamed.scorers.support import Support
from metamed.storage import prefixed, under

_ONE_EXAMPLE = 0.65


class DifferentialScorer(PlainScorer):
    """A known class is one more profile, which its new examples add to."""

    name = "differential"
    learner: Differential

    @classmethod
    def suits(cls, learner: Learner, options: AdaptOptions) -> bool:
        return isinstance(learner, Differential)

    @classmethod
    def fitted_state(cls, learner: Learner, support: Support, classes: list[str], options: AdaptOptions) -> State:
        if not options.keep_known:
            return super().fitted_state(learner, support, classes, options)
        assert isinstance(learner, Differential)
        examples, known = support.samples(learner, classes, sparse=True), learner.training_classes
        inputs = examples.inputs if support.examples else examples.inputs.int().view(0, 1)
        indices = pd.Index(classes).get_indexer(known.names)
        profiles = Profiles.of(learner.encoder, inputs, examples.y).joined(Profiles.unpacked(known.packed), indices)
        return prefixed("learner.", learner.state_of(profiles, classes))

    @property
    def profiles(self) -> State:
        """The learner's state."""
        return under("learner.", self.state)

    def expected_scale(self) -> float:
        """Untrained, the logits are calibrated for profiles with frequencies. One example a class shows less."""
        return super().expected_scale() or (1.0 if self.profiles["counts"].median() > 1 else _ONE_EXAMPLE)
