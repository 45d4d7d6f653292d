"""The learner joined with its prior: for a new site, and for new classes beside the known ones."""

import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import State
from metamed.nn.functional import class_means, squared_distances
from metamed.scorers.base import Scorer
from metamed.scorers.batches import in_batches
from metamed.scorers.site import Site, preferences, settings_for
from metamed.scorers.support import Support
from metamed.storage import prefixed, under
from tasksets.episode import Samples

_GATE = 10.0  # From squared distances, in units of the variance within a class, to logits.


class PriorScorer(Scorer):
    """The prior's scores, corrected by the examples of known classes. New classes are the learner's to tell apart."""

    name = "prior"

    def fitted_state(self, support: Support) -> State:
        learner = self.learner
        examples = support.samples(learner, self.classes)
        inputs = examples.inputs
        y = examples.y
        pool = examples.unlabelled
        known = learner.to_device(torch.from_numpy(pd.Index(self.classes).get_indexer(learner.prior.classes)))
        present = y.any(dim=0).nonzero()[:, 0]
        state = {"known": known, "present": present}
        if len(present) > 1:
            state |= prefixed("learner.", learner.adapt(Samples(inputs, y[:, present], pool)))

        features = in_batches(learner, inputs) if len(y) else y.new_zeros(0, learner.width)
        old = y[:, known].any(dim=1)
        site = Site(learner, features[old], y[old][:, known], None if pool is None else in_batches(learner, pool))
        settings = settings_for(learner, int(site.y.any(dim=0).sum()))
        weight, bias = site.head(settings)
        state |= {"bias": bias, "settings": y.new_tensor([settings.learner, settings.scale])}
        if old.any():  # Otherwise they are the prior's own, which can be large.
            state["weight"] = weight
        if len(new := present[~torch.isin(present, known)]):
            state |= {"new": new, "means": class_means(features, y[:, new]), "shots": y[:, new].sum(dim=0)}
            state["shift"] = site.shift_of_examples
        return state

    def logits(self, inputs: Tensor) -> Tensor:
        state = self.state
        known = state["known"]
        present = state["present"]
        learner_weight, scale = state["settings"]
        features = self.encoder(inputs)
        learned = features.new_zeros(len(inputs), len(self.classes))
        if len(present) > 1:
            learned[:, present] = self.learner.score(under("learner.", state), inputs)

        scores = torch.zeros_like(learned)
        scores[:, known] = features @ state.get("weight", self.learner.prior.weight) + state["bias"]
        shown = present[torch.isin(present, known)]
        scores[:, shown] += learner_weight * preferences(learned[:, shown])
        scores *= scale
        if "new" in state:
            scores[:, known] -= scores[:, known].amax(dim=1, keepdim=True)
            among_new = learned[:, state["new"]]
            scores[:, state["new"]] = among_new - among_new.amax(dim=1, keepdim=True) + self._gate(features)
        return scores

    def expected_scale(self) -> float:
        """The joined scores already have the scale that held-out sites called for."""
        return 1.0

    def _gate(self, features: Tensor) -> Tensor:
        """The logit that an input is of a new class, `[n, 1]`: how much nearer it is to a new mean than to a known one.

        A mean of k examples is, on average, `variance / k` further from everything than the true mean is. Without
        taking that off, the known classes would win nearly always.
        """
        prior = self.learner.prior
        variance = prior.metadata.variance
        to_known = squared_distances(features - self.state["shift"], prior.means) / variance
        to_new = squared_distances(features, self.state["means"]) / variance - 1 / self.state["shots"]
        return _GATE * (to_known.amin(dim=1) - to_new.amin(dim=1))[:, None]
