"""`check_learner`: the contract that every learner keeps."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import torch
from torch import Tensor

from metamed.core.modules import clone
from metamed.core.randomness import seeded
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.network import Network
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.loading import load
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.samplers.classes import ClassEpisodes


def check_learner(learner: Learner | str, cohort: Cohort | None = None) -> None:
    """Raise an `AssertionError` that names the first rule that the learner breaks. It is left as it was.

    1. A query's scores are the same alone, in any batch and in any order.
    2. `adapt` and `score` leave the learner as it was, and work under `torch.no_grad()`.
    3. Any number of classes, and unequal shots down to one.
    4. Every trainable parameter gets a finite meta-gradient.
    5. Saved and loaded, it gives the same scores.
    6. Two threads that adapt and score at once get their usual answers.

    Args:
        cohort: Inputs that the learner's encoder reads. By default synthetic vectors or pictures.
    """
    with seeded(0):
        learner = fresh_learner(learner)
        checks = _Checks(learner, cohort if cohort is not None else _synthetic(learner))
    rules: list[tuple[int, Callable[[], None]]] = [
        *((2, checks.unchanged), (1, checks.independent), (3, checks.any_shape)),
        *((4, checks.gradients), (5, checks.saved), (6, checks.threads)),
    ]
    for number, rule in rules:
        try:
            rule()
        except Exception as error:
            cause = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            raise AssertionError(f"{type(learner).__name__} breaks rule {number}: {cause}") from error


def _synthetic(learner: Learner) -> Cohort:
    rng, labels, encoder = np.random.default_rng(0), np.arange(56) % 7, learner.encoder
    shape: tuple[int, ...] = (8,)
    if isinstance(encoder, PictureEncoder) and not isinstance(encoder, Network):
        shape = (encoder.channels, encoder.size or 16, encoder.size or 16)
    return Cohort.from_arrays(
        ((rng.random((7, *shape))[labels] + rng.random((56, *shape))) / 2).astype("float32"), labels
    )


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _same(first: Tensor, second: Tensor, fault: str) -> None:
    tolerance = 1e-3 * max(1.0, second.abs().max().item())
    _require(first.shape == second.shape and torch.allclose(first, second, rtol=0, atol=tolerance), fault)


class _Checks:
    def __init__(self, learner: Learner, cohort: Cohort) -> None:
        if not learner.record.metadata.training:
            learner.fit(cohort)
            with torch.no_grad():  # Layers that start at zero would hide their faults.
                for parameter in filter(lambda each: each.requires_grad, learner.parameters()):
                    parameter.add_(torch.randn_like(parameter), alpha=0.01)
        self.learner, self.cohort = learner.eval(), cohort
        self.episodes = ClassEpisodes(cohort, queries=2)
        self.support, self.query = learner.prepare(self.episodes[0])
        with torch.no_grad():  # A weight norm keeps the weight that it last computed, which is out of date.
            learner.encoder(self.query.inputs)

    @torch.no_grad()
    def scores(self, learner: Learner, support: Samples | None = None) -> Tensor:
        return learner.score(learner.adapt(support or self.support), self.query.inputs)

    @torch.no_grad()
    def independent(self) -> None:
        state, inputs = self.learner.adapt(self.support), self.query.inputs
        together = self.learner.score(state, inputs)
        alone = torch.cat([self.learner.score(state, each) for each in inputs.split(1)])
        _same(alone, together, "a query scores differently alone. Take no statistics over the queries.")
        _same(self.learner.score(state, inputs.flip(0)).flip(0), together, "the order of the queries matters.")

    def unchanged(self) -> None:
        def contents() -> dict[str, Tensor]:
            loose = {f"{n}.{k}": v for n, m in self.learner.named_modules() for k, v in vars(m).items()}
            return {
                k: v.detach().nan_to_num()
                for k, v in (loose | self.learner.state_dict()).items()
                if isinstance(v, Tensor)
            }

        before, first = contents(), self.scores(self.learner)
        changed = [name for name, now in contents().items() if name not in before or not torch.equal(now, before[name])]
        _require(not changed, f"adapt or score changes {', '.join(changed[:3])}. Keep what is the task's in the state.")
        _same(self.scores(self.learner), first, "adapting twice gives two answers.")
        state = self.learner.adapt(self.support)
        _require(all(isinstance(each, Tensor) for each in state.values()), "the state must be a flat dict of tensors.")
        _same(self.learner.score(state, self.query.inputs).detach(), first, "the scores differ under torch.no_grad().")

    def any_shape(self) -> None:
        most = len(set(self.cohort.classes) - set(self.episodes.left_out))
        for ways in sorted({2, min(3, most), min(7, most)}):
            support = self.learner.prepare(ClassEpisodes(self.cohort, ways=ways, queries=1)[0]).support
            place, label = support.y.cumsum(dim=0).mul(support.y).sum(dim=1), support.y.argmax(dim=1)
            for kept in (place == 1, place <= 1 + label % 3):
                scores = self.scores(self.learner, Samples(support.inputs[kept], support.y[kept]))
                fits = scores.shape == (len(self.query.y), ways) and scores.isfinite().all()
                _require(
                    fits, f"with {ways} classes and {int(kept.sum())} examples, scores must be finite, [n, {ways}]."
                )

    def gradients(self) -> None:
        with seeded(0):
            learner = clone(self.learner).setup(self.cohort).train()
            learner.loss(self.episodes[0]).backward()
        for name, parameter in learner.named_parameters():
            fine = not parameter.requires_grad or (parameter.grad is not None and parameter.grad.isfinite().all())
            _require(fine, f"{name} gets no finite meta-gradient. Use it in the loss, or freeze it.")

    def saved(self) -> None:
        encoder = self.learner.encoder
        modules = {key: value for key, value in self.learner.settings.items() if callable(value)}
        modules["encoder"] = getattr(encoder, "network", None) or encoder
        with tempfile.TemporaryDirectory() as folder:
            self.learner.save(file := Path(folder) / "learner.safetensors")
            loaded = load(file, device=self.query.y.device, **modules)
        _same(
            self.scores(loaded),
            self.scores(self.learner),
            "the loaded learner differs. Keep all in parameters or buffers.",
        )

    def threads(self) -> None:
        supports = [self.support, self.learner.prepare(self.episodes[1]).support]
        usual, start = [self.scores(self.learner, support) for support in supports], Barrier(2)

        def work(number: int) -> None:
            start.wait()
            for _ in range(6):
                _same(self.scores(self.learner, supports[number]), usual[number], "two threads disturb each other.")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, range(2)))
