"""What `train` holds out, and what it measures there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.encoders.base import Encoder
from metamed.learners.base import Learner, balanced_sample
from metamed.learners.choice import on_vectors, with_encoder
from metamed.targets import TARGETS
from metamed.training.callbacks import Scores
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.splits import apart_from, split_share
from tasksets.episode import Draw, Samples
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes

Answers = tuple[Tensor, Tensor, Tensor]  # An episode's loss, answers and labels.
_MOST_ROWS_A_CLASS = 120
_LEAST_GAIN = 0.02
_MOST_NUMBERS = 100_000_000
_PLAIN = {"rotations": False, "colours": False, "interpolate": 0.0, "augment": None, "unequal": False}


@dataclass(frozen=True)
class Validation:
    """Fixed episodes from rows that training does not see.

    Attributes:
        held_out: Which rows those are, in words.
        new_classes: Whether training sees none of their classes.
        random_start: Whether training starts from weights that are known to be random, and so not worth keeping.
        folds: If there are any, their episodes are scored instead, each through an encoder of its own.
    """

    episodes: Episodes
    held_out: str
    new_classes: bool = False
    random_start: bool = False
    folds: tuple[tuple[Episodes, Encoder], ...] = ()

    @classmethod
    def like(cls, training: Episodes, cohort: Cohort, held_out: str) -> "Validation":
        """Episodes of this cohort, as much like the training episodes as it allows."""
        count = TARGETS[cohort.label_type].validation_episodes
        if not isinstance(training, ClassEpisodes):
            try:
                return cls(training.over(cohort, count=count), held_out)
            except InputError:  # Too few patients for as many shots as in training.
                return cls(training.over(cohort, count=count, shots=None), held_out)
        episodes = training.fitting(cohort, count=count, **_PLAIN)
        # Easy classes are all told apart from five shots, so episodes of fewer keep validation from saturating.
        episodes = episodes.over(episodes.cohort, shots=(1, episodes.shots[1]))
        return cls(episodes, held_out, set(cohort.classes).isdisjoint(training.cohort.classes))

    def cross_fitted(self, folds: Iterable[tuple[Episodes, Encoder]], classes: Iterable[str]) -> "Validation":
        """The validation of each fold's classes through that fold's encoder, if all are among training's `classes`."""
        cohort, own = self.episodes.cohort, []
        if not set(cohort.classes) <= set(classes):
            return self
        for training, encoder in folds:
            with suppress(InputError):  # Too few of the held-out rows are of these classes.
                rows = cohort.take(cohort.column("label").isin(training.cohort.classes))
                episodes = Validation.like(training, rows, self.held_out).episodes
                episodes.draw(0)
                own.append((episodes, encoder))
        return replace(self, folds=tuple(own))

    @cached_property
    def noise(self) -> float:
        """The standard error of a gain in accuracy, in standard deviations of the episodes' gains.

        Episodes whose support sets share classes or patients repeat each other, so only as many count as would fit
        side by side. Two held-out classes are one observation, however many episodes they make.
        """
        observations = 0.0
        for episodes in [each for each, _ in self.folds] or [self.episodes]:
            sources = episodes.cohort.column("label").to_numpy() if self.new_classes else episodes.cohort.units
            used = np.mean([len(set(sources[episodes.choose(index)[0]])) for index in range(10)])
            observations += min(len(set(sources)) / float(used), len(episodes))
        return observations**-0.5

    def beats(self, accuracies: Sequence[float], others: Sequence[float]) -> bool:
        """Whether the first accuracies are above the others, episode by episode, by more than the noise.

        Near saturation few episodes can gain, so it is also enough to mend half of the errors, if those are not few.
        """
        gains, half_the_errors = np.subtract(accuracies, others), max(_LEAST_GAIN, (1 - np.mean(others)) / 2)
        return bool(gains.mean() > min(self.noise * gains.std(), half_the_errors))

    def kept_step(self, accuracies: dict[int, list[float]]) -> int:
        """The latest step that clearly beats the start, unless an earlier one clearly beats it; or else the start."""
        kept = 0
        for step, own in accuracies.items():
            is_better = self.random_start or self.beats(own, accuracies[0])
            if is_better and not (kept and self.beats(accuracies[kept], own)):
                kept = step
        return kept

    def scores(self, learner: Learner) -> tuple[Scores, list[float]]:
        """The mean accuracy and loss, and each episode's accuracy."""
        losses, answers, truths = zip(*self._answers(learner), strict=True)
        accuracies = torch.stack(list(map(learner.target.accuracy, answers, truths)))
        return {"accuracy": accuracies.mean().item(), "loss": torch.stack(losses).mean().item()}, accuracies.tolist()

    @torch.no_grad()
    def calibration(self, learner: Learner) -> dict[str, Any]:
        """What a predictor falls back on where its support set has too few patients to calibrate it."""

        def answers(shots: int) -> tuple[Tensor, Tensor]:
            """The scores and labels of the episodes that have the commonest number of ways."""
            found = list(self._answers(learner, shots))
            ways = mode(y.shape[1] for _, _, y in found)
            scores, labels = zip(*((scores, y) for _, scores, y in found if y.shape[1] == ways), strict=True)
            return torch.cat(scores).cpu(), torch.cat(labels).cpu()

        if "shots" not in self.episodes.options:
            return {}
        return learner.target.fallback(answers, self.episodes.shots[1], len(set(self.episodes.cohort.units)))

    def _answers(self, learner: Learner, shots: int | None = None) -> Iterator[Answers]:
        """The results of all episodes, with their own shots or with so many."""
        for episodes, encoder in self.folds or [(self.episodes, learner.encoder)]:
            if shots is not None:
                episodes = episodes.over(episodes.cohort, shots=max(1, min(shots, episodes.shots[1])))
            adapter, load = _loader(with_encoder(learner, encoder), episodes)
            yield from (_answered(adapter, load(support), load(query), shots != 0) for support, query in episodes)


def _loader(learner: Learner, episodes: Episodes) -> tuple[Learner, Callable[[Draw], Samples]]:
    """A learner, and how to load a side of an episode for it. Each row is prepared, or embedded, only once."""
    cohort, embeds = episodes.cohort, learner.traits.reads_vectors and learner.target.reads_vectors
    if episodes.made_up or cohort.encoded_kind != cohort.kind:  # Their inputs are views or points, not the rows.
        return learner, learner.loaded
    if len(cohort) * (learner.width if embeds else learner.encoder.prepare(cohort.take([0])).numel()) > _MOST_NUMBERS:
        return learner, learner.loaded
    inputs = learner.embed(cohort) if embeds else learner.to_device(learner.encoder.prepare(cohort))

    def load(side: Draw) -> Samples:
        return Samples(inputs[side.rows], learner.to_device(side.y))

    return on_vectors(learner) if embeds else learner, load


def _answered(learner: Learner, support: Samples, query: Samples, adapts: bool) -> Answers:
    """One episode. Its outputs are given no names, so what training knows of findings takes no part."""
    target, kept = learner.target, slice(None if adapts else 0)
    shown = Samples(support.inputs[kept], support.y[kept], classes=("",) * support.y.shape[1])
    statistics = target.support_statistics(learner, shown)
    scores = learner.score(learner.adapt_in_training(target.encode_targets(learner, statistics, support)), query.inputs)
    loss = target.loss(scores, target.encode_targets(learner, statistics, query).y)
    return loss, target.decode(learner, statistics, query.inputs, scores if adapts else None), query.y


def given(episodes: Episodes, cohort: Cohort) -> Validation:
    """Validation on the user's own cohort, which must share nothing with the training episodes."""
    if shared := Fingerprints.of(episodes.cohort).shared(cohort):
        what, count = next(iter(shared.items()))
        raise InputError(
            f"{count} rows of the validation cohort have a {what} that is in the training data too. "
            "Make the two with cohort.split, or leave validate= out."
        )
    return Validation.like(episodes, cohort.labelled(), "a cohort of its own")


def hold_out(episodes: Episodes, seed: int, every_class: bool = False) -> tuple[Episodes, Validation]:
    """Hold out classes if both sides can still make episodes, else a site, else patients.

    With `every_class`, hold out a few patients of each, since a pooling or a network needs all classes to learn from.
    """
    for held_out, (rest, held) in _splits(episodes, np.random.default_rng(seed), every_class):
        with suppress(InputError):
            training = episodes.over(rest)
            validation = Validation.like(training, held, held_out)
            training.draw(0), validation.episodes.draw(0)
            return training, validation
    raise InputError("The cohort has too few patients to hold any out for validation. Use validate=False.")


def hold_out_classes(episodes: Episodes, seed: int) -> tuple[Episodes, Validation] | None:
    """What `hold_out` gives, if there are enough classes for it to hold some out."""
    with suppress(InputError):
        held = hold_out(episodes, seed)
        return held if held[1].new_classes else None
    return None


def _splits(
    episodes: Episodes, rng: np.random.Generator, every_class: bool
) -> Iterator[tuple[str, tuple[Cohort, Cohort]]]:
    cohort = episodes.cohort
    if not isinstance(episodes, ClassEpisodes):
        # Where there are enough, 9 are held out, which is what a 90% prediction interval needs.
        if (patients := len(set(cohort.units))) > 1:
            held = max(patients // 4, min(9, patients // 3), min(2, patients - 1))
            yield "patients", cohort.split(share=held / patients, seed=int(rng.integers(2**31)))
        return
    within = episodes.options["within"]
    if every_class:
        rest, held_rows = split_patients(cohort, 0.12, rng, fewest=4)
        yield "patients", (rest, balanced_sample(held_rows, _MOST_ROWS_A_CLASS * len(cohort.classes)))
        yield "patients", split_patients(cohort, 0.25, rng)
    if classes := _classes_to_hold(episodes, rng):
        others, named = cohort.split(classes=classes)
        tasks = len(named.table[["label", within or "label"]].drop_duplicates())
        yield f"{len(classes)} classes", (others, balanced_sample(named, _MOST_ROWS_A_CLASS * tasks))
    for column in dict.fromkeys([within or "site", "site"]):
        sizes = cohort.column(column).value_counts().sort_index().sort_values(kind="stable")
        # Those near the median first: the largest is missed most in training, and the smallest says least.
        for name in sorted(sizes.index, key=lambda name: abs(sizes[name] - sizes.median()))[: 5 * (len(sizes) > 1)]:
            elsewhere, there = apart_from(cohort.column(column).eq(name).to_numpy(), cohort.units)
            yield f"a {column}", (cohort.take(elsewhere), cohort.take(there))
    yield "patients", split_patients(cohort, 0.25, rng)


def _classes_to_hold(episodes: ClassEpisodes, rng: np.random.Generator) -> list[str]:
    """A fifth of the classes, or of a few a third. Where each belongs to one data set, that many of each set's."""
    cohort, within = episodes.cohort, episodes.options["within"]
    rows = pd.DataFrame({"label": cohort.column("label"), "task": cohort.column(within) if within else 0})
    rows = rows[~rows.label.isin(episodes.left_out)].dropna().drop_duplicates()
    tasks = [sorted(set(each)) for _, each in rows.label.groupby(rows.task if rows.label.is_unique else lambda _: 0)]
    counts = (min(100, max(round(n / 5), min(4, n // 3), 2)) * (n >= 4) for n in map(len, tasks))
    return [name for each, n in zip(tasks, counts, strict=True) for name in rng.choice(each, n, replace=False).tolist()]


def split_patients(cohort: Cohort, share: float, rng: np.random.Generator, fewest: int = 2) -> tuple[Cohort, Cohort]:
    """`(rest, held)`, where `held` has that proportion of each class's patients, and `fewest` at least."""
    rest, held = split_share(cohort.units, share, rng, pd.factorize(cohort.column("label"), sort=True)[0], fewest)
    return cohort.take(rest), cohort.take(held)
