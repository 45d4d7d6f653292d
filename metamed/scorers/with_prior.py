"""The learner joined with its prior: for a new site, and for new classes beside the known ones."""

from functools import partial

import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import Learner, State
from metamed.nn.functional import class_means, squared_distances
from metamed.scorers.base import Scorer
from metamed.scorers.batches import in_batches
from metamed.scorers.options import AdaptOptions
from metamed.scorers.site import Site, preferences, settings_for
from metamed.scorers.support import Support
from metamed.storage import prefixed, under
from tasksets.episode import Samples

_GATE = 10.0  # From squared distances, in units of the variance within a class, to logits.


class PriorScorer(Scorer):
    """The prior's scores, corrected by the examples of known classes. New classes are the learner's to tell apart."""

    name = "prior"

    @classmethod
    def suits(cls, learner: Learner, options: AdaptOptions) -> bool:
        return options.keep_known and bool(learner.prior.classes)

    @classmethod
    def fitted_state(cls, learner: Learner, support: Support, classes: list[str], options: AdaptOptions) -> State:
        examples = support.samples(learner, classes)
        inputs, y, pool = examples.inputs, examples.y, examples.unlabelled
        known = learner.to_device(torch.from_numpy(pd.Index(classes).get_indexer(learner.prior.classes)))
        present = y.any(dim=0).nonzero()[:, 0]
        state = {"known": known, "present": present}
        if len(present) > 1:
            state |= prefixed("learner.", learner.adapt(Samples(inputs, y[:, present], pool)))

        embed = partial(in_batches, learner, learner.encoder)
        features = embed(inputs) if len(y) else y.new_zeros(0, learner.width)
        old = y[:, known].any(dim=1)
        site = Site(learner, features[old], y[old][:, known], None if pool is None else embed(pool))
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
        learner, state = self.learner, self.state
        known, present, (learner_weight, scale) = state["known"], state["present"], state["settings"]
        features = learner.encoder(inputs)
        learned = features.new_zeros(len(inputs), len(self.classes))
        if len(present) > 1:
            learned[:, present] = learner.score(under("learner.", state), inputs)

        scores = torch.zeros_like(learned)
        scores[:, known] = features @ state.get("weight", learner.prior.weight) + state["bias"]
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
        prior, state = self.learner.prior, self.state
        to_known = squared_distances(features - state["shift"], prior.means) / prior.metadata.variance
        to_new = squared_distances(features, state["means"]) / prior.metadata.variance - 1 / state["shots"]
        return _GATE * (to_known.amin(dim=1, keepdim=True) - to_new.amin(dim=1, keepdim=True))
