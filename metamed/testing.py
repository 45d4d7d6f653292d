"""`check_learner`: the contract that every learner keeps."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
        cohort = _synthetic(learner) if cohort is None else cohort
        if not learner.record.metadata.training:
            learner.fit(cohort)
            for parameter in learner.parameters():
                if parameter.requires_grad:  # Layers that start at zero would hide their faults.
                    parameter.data.add_(torch.randn_like(parameter), alpha=0.01)
        episodes = ClassEpisodes(cohort, queries=2)
        support, query = learner.eval().prepare(episodes[0])
        with torch.no_grad():  # A weight norm keeps the weight that it last computed, which is out of date.
            learner.encoder(query.inputs)

    @torch.no_grad()
    def scores(examples: Samples, model: Learner = learner) -> Tensor:
        return model.score(model.adapt(examples), query.inputs)

    with _rule(2, learner):
        before, usual = _tensors(learner), scores(support)
        changed = [name for name, now in _tensors(learner).items() if name not in before or not now.equal(before[name])]
        _require(not changed, f"adapt or score changes {', '.join(changed[:3])}. Keep what is the task's in the state.")
        _same(scores(support), usual, "adapting twice gives two answers.")
        state = learner.adapt(support)
        _require(all(map(torch.is_tensor, state.values())), "the state must be a flat dict of tensors.")
        _same(learner.score(state, query.inputs), usual, "the scores differ under torch.no_grad().")

    with _rule(1, learner), torch.no_grad():
        state = learner.adapt(support)
        alone = torch.cat([learner.score(state, each) for each in query.inputs.split(1)])
        _same(alone, usual, "a query scores differently alone. Take no statistics over the queries.")
        _same(learner.score(state, query.inputs.flip(0)).flip(0), usual, "the order of the queries matters.")

    with _rule(3, learner):
        most = len(episodes.usable.classes)
        for ways in sorted({2, min(3, most), min(7, most)}):
            whole = learner.prepare(ClassEpisodes(cohort, ways=ways, queries=1)[0]).support
            turn, label = (whole.y.cumsum(dim=0) * whole.y).sum(dim=1), whole.y.argmax(dim=1)
            for kept in (turn == 1, turn <= 1 + label % 3):
                found = scores(Samples(whole.inputs[kept], whole.y[kept]))
                fits = found.shape == (len(query.y), ways) and found.isfinite().all()
                _require(fits, f"with {ways} classes and {kept.sum()} examples, scores must be finite, [n, {ways}].")

    with _rule(4, learner), seeded(0):
        training = clone(learner).setup(cohort).train()
        training.loss(episodes[0]).backward()
        for name, parameter in training.named_parameters():
            fine = not parameter.requires_grad or (parameter.grad is not None and parameter.grad.isfinite().all())
            _require(fine, f"{name} gets no finite meta-gradient. Use it in the loss, or freeze it.")

    with _rule(5, learner), tempfile.TemporaryDirectory() as folder:
        modules = {key: value for key, value in learner.settings.items() if callable(value)}
        modules["encoder"] = getattr(learner.encoder, "network", None) or learner.encoder
        learner.save(file := Path(folder) / "learner.safetensors")
        loaded = load(file, device=query.y.device, **modules)
        _same(scores(support, loaded), usual, "the loaded learner differs. Keep all in parameters or buffers.")

    with _rule(6, learner), ThreadPoolExecutor(2) as pool:
        supports, start = [support, learner.prepare(episodes[1]).support], Barrier(2)

        def work(examples: Samples, expected: Tensor) -> None:
            start.wait()
            for _ in range(6):
                _same(scores(examples), expected, "two threads disturb each other.")

        list(pool.map(work, supports, list(map(scores, supports))))


@contextmanager
def _rule(number: int, learner: Learner) -> Iterator[None]:
    """Any error within it is a breach of this rule."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
        raise AssertionError(f"{type(learner).__name__} breaks rule {number}: {cause}") from error


def _synthetic(learner: Learner) -> Cohort:
    rng, labels, encoder = np.random.default_rng(0), np.arange(56) % 7, learner.encoder
    shape: tuple[int, ...] = (8,)
    if isinstance(encoder, PictureEncoder) and not isinstance(encoder, Network):
        shape = (encoder.channels, encoder.size or 16, encoder.size or 16)
    inputs = (rng.random((7, *shape))[labels] + rng.random((56, *shape))) / 2
    return Cohort.from_arrays(inputs.astype("float32"), labels)


def _tensors(learner: Learner) -> dict[str, Tensor]:
    """Copies of all the tensors that the learner holds, those in plain attributes included."""
    loose = {f"{name}.{key}": value for name, part in learner.named_modules() for key, value in vars(part).items()}
    return {key: value.nan_to_num() for key, value in (loose | learner.state_dict()).items() if torch.is_tensor(value)}


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def _same(first: Tensor, second: Tensor, fault: str) -> None:
    tolerance = 1e-3 * max(1.0, second.abs().max().item())
    _require(first.shape == second.shape and torch.allclose(first, second, rtol=0, atol=tolerance), fault)
