"""From a support set to a state, and from a state to scores: the learner alone, or joined with its prior."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metamed.core.algebra import class_means, squared_distances
from metamed.learners.base import Learner, State
from metamed.scorers.options import AdaptOptions
from metamed.scorers.pool import with_negatives, with_pool
from metamed.scorers.support import Support
from metamed.scorers.trust import Site, trust_for
from metamed.storage import prefixed, under
from tasksets.episode import Samples

_GATE = 10.0  # From squared distances, in units of the spread within a class, to logits.


@torch.no_grad()
def adapted_state(learner: Learner, support: Support, classes: Sequence[str], choices: AdaptOptions) -> State:
    """`classes` are the predictor's: the support set's, and with `keep_known` the prior's too."""
    y, target = learner.to_device(support.y(learner.target, classes)), learner.target
    inputs, pool = learner.to_device(support.inputs), None if support.pool is None else learner.to_device(support.pool)
    if not (choices.keep_known and target.exclusive):
        names = tuple(classes if choices.keep_known else [""] * len(classes))
        examples = Samples(inputs, y, pool, names)
        if pool is not None and y.any(dim=0).all():
            examples = with_pool(learner, examples, choices.pool_method)
        elif pool is not None:
            examples = with_negatives(learner, examples)
        frame = target.support_statistics(learner, examples)
        own = learner.adapt(target.pose(learner, frame, examples)) if len(y) else {}
        return prefixed("frame.", frame) | prefixed("learner.", own)
    known = learner.to_device(learner.target.encode(learner.prior.classes, classes)).argmax(dim=1)
    present = y.any(dim=0).nonzero()[:, 0]
    state = {"known": known, "present": present}
    if len(present) > 1:
        state |= prefixed("learner.", learner.adapt(Samples(inputs, y[:, present], pool)))

    features = learner.encoder(inputs) if len(y) else y.new_zeros(0, learner.width)
    old = y[:, known].any(dim=1)
    site = Site(learner, features[old], y[old][:, known], None if pool is None else learner.encoder(pool))
    trust = trust_for(learner, int(site.y.any(dim=0).sum()))
    weight, bias = site.head(trust)
    state |= {"bias": bias, "trust": y.new_tensor([trust.learner, trust.scale])}
    if old.any():  # Otherwise they are the prior's own, which can be large.
        state["weight"] = weight

    new = present[~torch.isin(present, known)]
    if len(new):
        shift = site.shift_of_examples
        state |= {"new": new, "means": class_means(features, y[:, new]), "shots": y[:, new].sum(dim=0), "shift": shift}
    return state


@torch.no_grad()
def scores_of(learner: Learner, state: State, inputs: Tensor) -> Tensor:
    """Uncalibrated logits of prepared inputs, `[n, classes]`."""
    inputs, own = learner.to_device(inputs), under("learner.", state)
    if "known" not in state:
        scores = learner.score(own, inputs) if own or learner.target.exclusive else None
        return learner.target.decode(learner, under("frame.", state), inputs, scores)
    known, present, (learner_weight, scale) = state["known"], state["present"], state["trust"]
    features = learner.encoder(inputs)
    learned = features.new_zeros(len(inputs), len(known) + len(state.get("new", ())))
    if len(present) > 1:
        learned[:, present] = learner.score(own, inputs)
    scores = torch.zeros_like(learned)
    scores[:, known] = features @ state.get("weight", learner.prior.weight) + state["bias"]
    shown = present[torch.isin(present, known)]
    scores[:, shown] += learner_weight * preferences(learned[:, shown])
    scores *= scale
    if "new" in state:
        scores[:, known] -= scores[:, known].amax(dim=1, keepdim=True)
        among_new = learned[:, state["new"]]
        scores[:, state["new"]] = among_new - among_new.amax(dim=1, keepdim=True) + _gate(learner, state, features)
    return scores


def preferences(scores: Tensor) -> Tensor:
    """Probabilities less their mean, so that classes that the learner was not shown are neither helped nor harmed."""
    return scores.softmax(dim=1) - 1 / max(1, scores.shape[1])


def _gate(learner: Learner, state: State, features: Tensor) -> Tensor:
    """The logit that an input is of a new class, `[n, 1]`: how much nearer it is to a new mean than to a known one.

    A mean of k examples is, on average, `spread / k` further from everything than the true mean is. Without taking
    that off, the known classes would win nearly always.
    """
    spread = learner.prior.facts["spread"]
    to_known = squared_distances(features - state["shift"], learner.prior.means) / spread
    to_new = squared_distances(features, state["means"]) / spread - 1 / state["shots"]
    return _GATE * (to_known.amin(dim=1, keepdim=True) - to_new.amin(dim=1, keepdim=True))
