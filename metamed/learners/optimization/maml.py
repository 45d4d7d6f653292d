from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from metamed.core.modules import live_norms, measure_norms
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State, balanced_sample
from metamed.learners.optimization.inner import rules
from metamed.learners.optimization.inner.derivatives import Parameters
from metamed.learners.optimization.inner.functional import call
from metamed.learners.optimization.inner.support_loss import SupportLoss, linear
from metamed.learners.traits import Traits
from metamed.nn.functional import class_means
from metamed.storage import prefixed, under
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed, unknown
from tasksets.episode import Episode, Samples

_HEADS = ("scaled", "shared", "prototypes")
_TEST_STEPS = 10


@register("maml")
class MAML(Learner):
    """Learn the weights from which a few gradient steps solve a task (Finn et al., 2017). This is the one inner loop;
    the other gradient learners are settings of it.

    Departures: batch norms use the support set's moments for the queries too, so that queries cannot affect each
    other, and frozen ones keep their own; and every class starts from one shared vector (Ye and Chao, 2022), so that
    any number of classes will do. A softmax ignores what all classes share, so that vector learns only from numbers,
    and the first step moves the head alone. By default it is the size of that step which the head meta-learns.

    Args:
        inner_steps: Gradient steps on the support set, in training.
        test_steps: The steps in eval mode: by default at least 10, or `inner_steps` where the steps are learned.
        inner_lr: Their size; by default one that suits the encoder.
        first_order: Treat the inner gradients as constants.
        adapts: Patterns such as "*norm*" or "*.blocks.11.*" for the encoder's parameters that the steps change.
        head: "scaled" multiplies the head's first step by the number of outputs and a learned gain. "shared" takes
            plain steps, as in the paper. "prototypes" starts as a prototypical network (Triantafillou et al., 2020).
        step_sizes: "fixed"; or learned, by "layer" and step (Antoniou et al., 2019) or by "element".
        multi_step: Train on the query loss after every step, the later ones weighing more (Antoniou et al., 2019).
        inner_optimizer: One of torch's optimisers, or its name, in place of plain steps.
        inner_options: Its other arguments, such as `{"momentum": 0.9}`.
        transform: Makes, from a parameter, a module that transforms its gradient, as learn2learn's transforms do.
        recompute: Hold one inner step's activations at a time, and compute them again for the meta-gradient.
    """

    traits = Traits(keeps_examples=False, deterministic=True, stackable=True)
    batch = 2

    def __init__(
        self,
        encoder: EncoderLike = None,
        *,
        inner_steps: int = 2,
        test_steps: int | None = None,
        inner_lr: float | None = None,
        first_order: bool = False,
        adapts: str | Sequence[str] = "*",
        head: str = "scaled",
        step_sizes: str = "fixed",
        multi_step: bool = False,
        inner_optimizer: str | type[torch.optim.Optimizer] | None = None,
        inner_options: dict[str, Any] | None = None,
        transform: rules.Transform | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__(encoder)
        for what, value, choices in [("head", head, _HEADS), ("kind of step size", step_sizes, rules.STEP_SIZES)]:
            if value not in choices:
                raise unknown(what, value, choices)
        if inner_steps < 1 or (test_steps is not None and test_steps < 1):
            raise InputError("inner_steps and test_steps must be at least 1.")
        if inner_optimizer and (step_sizes != "fixed" or transform or recompute):
            raise InputError("step_sizes, transform and recompute apply to plain steps. Leave out inner_optimizer.")
        if inner_options and (not inner_optimizer or "maximize" in inner_options):
            raise InputError("inner_options needs an inner_optimizer, and cannot hold maximize. Leave it out.")
        self.inner_optimizer = rules.optimizer_name(inner_optimizer) if inner_optimizer else None
        test_steps = test_steps or (
            inner_steps if step_sizes != "fixed" or transform else max(inner_steps, _TEST_STEPS)
        )
        self.inner_steps, self.test_steps, self.inner_lr = inner_steps, test_steps, inner_lr
        # A subclass's `**options` leave out the defaults, and a file must not depend on those.
        self.settings |= {"inner_optimizer": self.inner_optimizer, "head": head}
        self.settings |= {"inner_steps": inner_steps, "test_steps": test_steps}
        self.first_order, self.multi_step, self.head, self.recompute = first_order, multi_step, head, recompute
        self.adapts = [adapts] if isinstance(adapts, str) else list(adapts)
        self.step_sizes, self.transform, self.inner_options = step_sizes, transform, inner_options or {}

    @property
    def regresses(self) -> bool:
        return self.head != "prototypes"

    def build(self, width: int) -> None:
        trainable = [name for name, value in self.encoder.named_parameters() if value.requires_grad]
        for pattern in self.adapts:
            if pattern != "*" and not any(fnmatchcase(name, pattern) for name in trainable):
                raise InputError(f'adapts="{pattern}" matches none of the trainable parameters: {listed(trainable)}.')
        self.adapted = [name for name in trainable if any(fnmatchcase(name, pattern) for pattern in self.adapts)]
        self.shared = nn.Parameter(torch.zeros(width + 1))  # The last entry is the bias.
        if self.head == "scaled":
            self.log_gain = nn.Parameter(torch.zeros(()))
        self.has_norms = any(live_norms(self.encoder))
        if self.inner_lr is None:  # An adaptive optimiser's step does not shrink with the gradient.
            self.inner_lr = self.encoder.inner_lr * (1 if self.inner_optimizer in (None, "sgd", "asgd") else 0.01)
        self.settings["inner_lr"] = self.inner_lr
        self.rule: rules.GradientDescent | rules.HigherOptimizer
        if self.inner_optimizer:
            self.rule = rules.HigherOptimizer(self.inner_optimizer, {"lr": self.inner_lr} | self.inner_options)
        else:
            examples = {"head": self.shared, **self.body()}
            self.rule = rules.GradientDescent(
                examples, self.inner_lr, self.inner_steps, self.step_sizes, self.transform, self.recompute
            )

    def body(self) -> Parameters:
        """The encoder's parameters that adapt, at their starting values."""
        return {f"encoder.{name}": self.encoder.get_parameter(name) for name in self.adapted}

    def trajectory(self, support: Samples, every_step: bool = False) -> Iterator[Parameters]:
        """The adapted parameters after the last inner step, or after every one."""
        steps = self.inner_steps if self.training else self.test_steps
        second_order = torch.is_grad_enabled() and not self.first_order
        loss = SupportLoss(self, support, steps, second_order)
        parameters = {"head": self.shared.expand(support.y.shape[1], -1), **loss.span.body}
        if self.head == "prototypes":
            parameters["head"] = parameters["head"] + _nearest_mean_head(loss.start, support.y)
        step = self.rule.stepper(parameters, second_order)
        for number in range(steps):
            parameters = loss.step(parameters, number) if loss.takes_steps else step(loss, parameters, number)
            if number == 0 and self.head == "scaled":  # A mean over the outputs gives each that much less of a step.
                gain = len(parameters["head"]) * self.log_gain.exp()
                parameters["head"] = self.shared + gain * (parameters["head"] - self.shared)
            if every_step or number == steps - 1:
                yield loss.span.widened(parameters)

    def adapt(self, support: Samples) -> State:
        (parameters,) = self.trajectory(support)
        return self._with_moments(parameters, support)

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return linear(self._features(state, inputs, under("moments.", state)), state["head"])

    def loss(self, episode: Episode[Any]) -> Tensor:
        if not self.multi_step:
            return super().loss(episode)
        support, query = self.prepare(episode)
        states = (self._with_moments(parameters, support) for parameters in self.trajectory(support, every_step=True))
        losses = torch.stack([self.target.loss(self.score(state, query.inputs), query.y) for state in states])
        weights = torch.arange(1, len(losses) + 1).to(losses)
        self.logged("last step", losses[-1])
        return weights @ losses / weights.sum()

    def fit_prior(self, cohort: Cohort) -> None:
        # The inner loop keeps no running moments, and the prior reads the encoder as it is.
        if self.has_norms:
            sample = self.to_device(self.encoder.prepare(balanced_sample(cohort, 128)))
            measure_norms(self.encoder, [sample])
        super().fit_prior(cohort)

    def _features(self, parameters: State, inputs: Tensor, moments: State) -> Tensor:
        return call(self.encoder, under("encoder.", parameters), inputs, moments)

    def _with_moments(self, parameters: Parameters, support: Samples) -> State:
        moments: State = {}
        if self.has_norms:
            self._features(parameters, support.inputs, moments)
        return parameters | prefixed("moments.", moments)


def _nearest_mean_head(features: Tensor, y: Tensor) -> Tensor:
    """The linear layer whose scores are a tenth of the negative squared distances to the class means, but for a term
    that all classes share. At full size they would saturate the softmax, and leave the steps no gradient.
    """
    means = class_means(features, y)
    return torch.cat([2 * means, -means.square().sum(dim=1, keepdim=True)], dim=1) / 10
