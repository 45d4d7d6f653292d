from collections import deque
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from metamed.core.modules import live_norms, measure_norms
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State, balanced_sample
from metamed.learners.optimization.preconditioners import STEP_SIZES, InnerOptimizer, LearnedSteps, Transform
from metamed.learners.traits import Traits
from metamed.nn import inner
from metamed.nn.functional import class_means
from metamed.nn.inner import Parameters
from metamed.nn.inner.stacking import convolves_on_a_cpu
from metamed.storage import prefixed, under
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed, unknown
from tasksets.episode import Episode, Samples

_HEADS = ("scaled", "shared", "prototypes")
_TEST_STEPS = 10


@register("maml")
class MAML(Learner):
    """Learn the weights from which a few gradient steps solve a task (Finn et al., 2017).

    The steps are those of `metamed.nn.inner.trajectory`. The other gradient learners are settings of this one.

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

    traits = Traits(keeps_examples=False, deterministic=True, stackable=True, builds_early=True)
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
        transform: Transform | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__(encoder)
        if head not in _HEADS:
            raise unknown("head", head, _HEADS)
        if step_sizes not in STEP_SIZES:
            raise unknown("kind of step size", step_sizes, STEP_SIZES)
        if inner_steps < 1 or (test_steps is not None and test_steps < 1):
            raise InputError("inner_steps and test_steps must be at least 1.")
        if inner_optimizer and (step_sizes != "fixed" or transform or recompute):
            raise InputError("step_sizes, transform and recompute apply to plain steps. Leave out inner_optimizer.")
        if inner_options and (not inner_optimizer or "maximize" in inner_options):
            raise InputError("inner_options needs an inner_optimizer, and cannot hold maximize. Leave it out.")
        if inner_optimizer:  # Making one refuses wrong options now.
            inner_optimizer = InnerOptimizer(inner_optimizer, inner_options or {}, {"head": torch.zeros(1)}, False).name
        if test_steps is None:
            test_steps = inner_steps if step_sizes != "fixed" or transform else max(inner_steps, _TEST_STEPS)
        # A subclass's `**options` leave out the defaults, and a file must not depend on those.
        self.settings.update(inner_optimizer=inner_optimizer, head=head, inner_steps=inner_steps, test_steps=test_steps)
        self.inner_steps, self.test_steps, self.inner_lr = inner_steps, test_steps, inner_lr
        self.first_order, self.multi_step, self.head, self.recompute = first_order, multi_step, head, recompute
        self.adapts = [adapts] if isinstance(adapts, str) else list(adapts)
        self.step_sizes, self.transform = step_sizes, transform
        self.inner_optimizer, self.inner_options = inner_optimizer, inner_options

    @property
    def regresses(self) -> bool:
        return self.head != "prototypes"

    @property
    def stackable(self) -> bool:
        """Whether its inner loop can run under `torch.vmap`. Its batch norms keep no running statistics."""
        plain_steps = not (self.inner_optimizer or self.transform or self.recompute)
        return self.traits.stackable and plain_steps and inner.is_stackable(self.encoder)

    def change_setting(self, name: str, value: Any) -> None:
        if name in ("adapts", "step_sizes", "transform") or (name, self.step_sizes) == ("inner_steps", "layer"):
            raise InputError(f"{name} decides which parameters the learner has. Give it to the constructor.")
        super().change_setting(name, value)

    def build(self, width: int) -> None:
        weights = self.encoder.named_parameters()
        trainable = [name for name, each in weights if each.requires_grad and not nn.parameter.is_lazy(each)]
        self.adapted = [name for name in trainable if any(fnmatchcase(name, pattern) for pattern in self.adapts)]
        self.has_norms = any(live_norms(self.encoder))
        # Where each row of the head starts. Its last entry is the bias.
        self.shared = nn.Parameter(torch.zeros(width + 1))
        if self.head == "scaled":
            self.log_gain = nn.Parameter(torch.zeros(()))
        self.rule = LearnedSteps({"head": self.shared} | self.body(), self.inner_steps, self.step_sizes, self.transform)
        if self.width:  # Only now is the encoder final.
            vars(self)["inner_lr"] = self.settings["inner_lr"] = self._step_size()
            for pattern in self.adapts:
                if pattern != "*" and not any(fnmatchcase(name, pattern) for name in trainable):
                    raise InputError(
                        f'adapts="{pattern}" matches none of the trainable parameters: {listed(trainable)}.'
                    )

    def body(self) -> Parameters:
        """The encoder's parameters that adapt, at their starting values."""
        return {f"encoder.{name}": self.encoder.get_parameter(name) for name in self.adapted}

    def trajectory(self, support: Samples) -> Iterator[Parameters]:
        """The head `[outputs, width + 1]` and the body after each inner step."""
        start = {"head": self.shared.expand(support.y.shape[1], -1)} | self.body()
        steps = self.inner_steps if self.training else self.test_steps
        features = self._features({}, support.inputs)

        def head_loss(parameters: Parameters) -> Tensor:
            return self.target.loss(_scores(features, parameters["head"]), support.y)

        def full_loss(parameters: Parameters) -> Tensor:
            return self.target.loss(_scores(self._features(parameters, support.inputs), parameters["head"]), support.y)

        losses = [full_loss if self.adapted else head_loss] * steps
        if self.head == "prototypes":
            start["head"] = start["head"] + _nearest_mean_head(features, support.y)
        elif len(start["head"]) > 1 and not self.recompute:
            # Only the differences between scores count, so a head whose rows are equal gives the body no gradient.
            losses[0] = head_loss
        may_stack = self.stackable and not convolves_on_a_cpu(self.encoder)
        return inner.trajectory(
            losses,
            start,
            self._step_size(),
            first_order=self.first_order,
            precondition=self._preconditioner(start),
            grad=torch.func.grad if may_stack else partial(inner.autograd, recompute=self.recompute),
        )

    def adapt(self, support: Samples) -> State:
        (parameters,) = deque(self.trajectory(support), maxlen=1)
        return self._with_moments(parameters, support)

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return _scores(self._features(state, inputs, under("moments.", state)), state["head"])

    def loss(self, episode: Episode[Any]) -> Tensor:
        if not self.multi_step:
            return super().loss(episode)
        support, query = self.prepare(episode)
        states = (self._with_moments(parameters, support) for parameters in self.trajectory(support))
        losses = torch.stack([self.target.loss(self.score(state, query.inputs), query.y) for state in states])
        weights = torch.arange(1, len(losses) + 1, dtype=losses.dtype, device=losses.device)
        self.logged("last step", losses[-1])
        return weights @ losses / weights.sum()

    def fit_prior(self, cohort: Cohort) -> None:
        # The inner loop keeps no running moments, and the prior reads the encoder as it is.
        if self.has_norms:
            sample = self.to_device(self.encoder.prepare(balanced_sample(cohort, 128)))
            measure_norms(self.encoder, [sample])
        super().fit_prior(cohort)

    def _step_size(self) -> float:
        if self.inner_lr is not None:
            return self.inner_lr
        # An adaptive optimiser's step does not shrink with the gradient.
        return self.encoder.inner_lr * (1 if self.inner_optimizer in (None, "sgd", "asgd") else 0.01)

    def _preconditioner(self, start: Parameters) -> Callable[[Parameters, Parameters, int], Parameters]:
        """The function that changes one task's gradients as the options ask."""
        lr, optimizer = self._step_size(), None
        if self.inner_optimizer:
            options, second_order = {"lr": lr, **(self.inner_options or {})}, not self.first_order
            optimizer = InnerOptimizer(self.inner_optimizer, options, start, second_order and torch.is_grad_enabled())

        def precondition(gradients: Parameters, parameters: Parameters, step: int) -> Parameters:
            if optimizer:
                gradients = {name: each / (lr or 1) for name, each in optimizer.descent(gradients, parameters).items()}
            gradients = self.rule(gradients, step)
            if step == 0 and self.head == "scaled":  # A mean over the outputs gives each that much less of a step.
                gradients["head"] = gradients["head"] * len(start["head"]) * self.log_gain.exp()
            return gradients

        return precondition

    def _features(self, parameters: State, inputs: Tensor, moments: State | None = None) -> Tensor:
        return inner.call(self.encoder, under("encoder.", parameters), inputs, moments)

    def _with_moments(self, parameters: Parameters, support: Samples) -> State:
        """The parameters, with the moments that the batch norms have on the support set under them."""
        moments: State = {}
        if self.has_norms:
            self._features(parameters, support.inputs, moments)
        return parameters | prefixed("moments.", moments)


def _scores(features: Tensor, head: Tensor) -> Tensor:
    """The scores `[n, outputs]` of features `[n, d]` under a head `[outputs, d + 1]`, whose last column is the bias."""
    return nn.functional.linear(features, head[:, :-1], head[:, -1])


def _nearest_mean_head(features: Tensor, y: Tensor) -> Tensor:
    """The head that ranks classes by the distance to their means.

    Its scores are a tenth of the negative squared distances, but for a term that all classes share. At full
    size they would saturate the softmax, and leave the steps no gradient.
    """
    means = class_means(features, y)
    return torch.cat([2 * means, -means.square().sum(dim=1, keepdim=True)], dim=1) / 10
