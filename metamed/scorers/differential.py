"""Profiles of any number of classes: from descriptions, from patients, and from training."""

import pandas as pd

from metamed.learners.base import State
from metamed.learners.terms.differential import Differential
from metamed.learners.terms.profiles import Profiles
from metamed.scorers.plain import PlainScorer
from metamed.scorers.support import Support
from metamed.storage import prefixed, under

_ONE_EXAMPLE = 0.65


class DifferentialScorer(PlainScorer):
    """A known class is one more profile, which its new examples add to."""

    name = "differential"
    learner: Differential

    def fitted_state(self, support: Support) -> State:
        if not self.options.keep_known:
            return super().fitted_state(support)
        examples = support.samples(self.learner, self.classes, sparse=True)
        known = self.learner.training_classes
        inputs = examples.inputs if support.examples else examples.inputs.int().view(0, 1)
        indices = pd.Index(self.classes).get_indexer(known.names)
        profiles = Profiles.of(self.learner.encoder, inputs, examples.y).joined(
            Profiles.unpacked(known.packed), indices
        )
        return prefixed("learner.", self.learner.state_of(profiles, self.classes))

    @property
    def profiles(self) -> State:
        """The learner's state."""
        return under("learner.", self.state)

    def expected_scale(self) -> float:
        """Untrained, the logits are calibrated for profiles with frequencies. One example a class shows less."""
        return super().expected_scale() or (1.0 if self.profiles["counts"].median() > 1 else _ONE_EXAMPLE)
