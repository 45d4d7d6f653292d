"""What `train` holds out, and what it measures there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import Learner, balanced_sample
from metamed.learners.choice import on_vectors
from metamed.targets import TARGETS
from metamed.training.callbacks import Scores
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.splits import apart_from
from tasksets.episode import Draw, Episode, Samples
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes

Answers = tuple[Tensor, Tensor, Tensor]  # An episode's loss, answers and labels.
_MOST_ROWS_A_CLASS = 120
_MOST_NUMBERS = 100_000_000
_PLAIN = {"rotations": False, "colours": False, "interpolate": 0.0, "augment": None, "unequal": False}


@dataclass(frozen=True)
class Validation:
    """Fixed episodes from rows that training does not see. `held_out` says which those are."""

    episodes: Episodes
    held_out: str
    new_classes: bool = False

    @classmethod
    def like(cls, training: Episodes, cohort: Cohort, held_out: str) -> "Validation":
        count = TARGETS[cohort.label_type].validation_episodes
        if not isinstance(training, ClassEpisodes):
            try:
                return cls(training.over(cohort, count=count), held_out)
            except InputError:  # Too few patients for as many shots as in training.
                return cls(training.over(cohort, count=count, shots=None), held_out)
        episodes = training.over(cohort, ways=None, shots=None, count=count, **_PLAIN)
        ways, shots = (
            min(own[1], other[0]) for own, other in [(episodes.ways, training.ways), (episodes.shots, training.shots)]
        )
        span = (2, ways) if episodes.options["within"] else ways  # So that no data set sits out.
        usable = cohort.take(~cohort.column("label").isin(episodes.left_out))
        episodes = episodes.over(usable, ways=span if ways < episodes.ways[1] else None, shots=shots)
        return cls(episodes, held_out, set(cohort.classes).isdisjoint(training.cohort.classes))

    @property
    def noise(self) -> float:
        """The standard error of a gain in accuracy, in standard deviations of the episodes' gains.

        Episodes that share their classes or patients repeat each other, so only as many count as would fit side by
        side. Two held-out classes are one observation, however many episodes they make.
        """
        cohort, rows = self.episodes.cohort, np.concatenate(self.episodes.choose(0))
        sources = cohort.column("label").to_numpy() if self.new_classes else cohort.units
        return min(len(set(sources)) / len(set(sources[rows])), len(self.episodes)) ** -0.5

    def scores(self, learner: Learner) -> tuple[Scores, list[float]]:
        """The means, and each episode's accuracy."""
        losses, answers, truths = zip(*_answers(learner, self.episodes), strict=True)
        accuracies = torch.stack(list(map(learner.target.accuracy, answers, truths)))
        return {"accuracy": accuracies.mean().item(), "loss": torch.stack(losses).mean().item()}, accuracies.tolist()

    @torch.no_grad()
    def calibration(self, learner: Learner) -> dict[str, Any]:
        """What a predictor falls back on where its support set has too few patients to calibrate it."""
        cohort = self.episodes.cohort

        def answers(shots: int) -> tuple[Tensor, Tensor]:
            episodes = self.episodes.over(cohort, shots=max(1, shots))
            found = [each[1:] for each in _answers(learner, episodes, adapts=shots > 0)]
            ways = mode(y.shape[1] for _, y in found)
            scores, y = zip(*(each for each in found if each[1].shape[1] == ways), strict=True)
            return torch.cat(scores).cpu(), torch.cat(y).cpu()

        if "shots" not in self.episodes.options:
            return {}
        return learner.target.fallback(answers, self.episodes.shots[1], len(set(cohort.units)))


def _answers(learner: Learner, episodes: Episodes, adapts: bool = True) -> Iterator[Answers]:
    """Each episode's results. Rows are embedded only once if the first episode shows that this changes nothing."""
    drawn = list(episodes)
    yield (first := _answered(learner, learner.loaded(drawn[0].support), learner.loaded(drawn[0].query), adapts))
    twin, cohort = on_vectors(learner), episodes.cohort

    def from_vectors(some: list[Episode[Draw]]) -> Iterator[Answers]:
        rows = np.unique(np.concatenate([side.rows for episode in some for side in episode]))
        vectors = learner.embed(cohort.take(rows))
        for episode in some:
            sides = (Samples(vectors[rows.searchsorted(side.rows)], learner.to_device(side.y)) for side in episode)
            yield _answered(twin, next(sides), next(sides), adapts)

    quick = False
    if isinstance(episodes, ClassEpisodes) and len(cohort) * learner.width <= _MOST_NUMBERS:
        with suppress(Exception):  # It reaches into its encoder, as MAML does.
            quick = torch.allclose(next(from_vectors(drawn[:1]))[1], first[1], rtol=1e-3, atol=1e-4)
    plain = (_answered(learner, learner.loaded(support), learner.loaded(query), adapts) for support, query in drawn[1:])
    yield from from_vectors(drawn[1:]) if quick else plain


def _answered(learner: Learner, support: Samples, query: Samples, adapts: bool) -> Answers:
    """One episode. Its outputs are given no names, so what training knows of findings takes no part."""
    target, kept = learner.target, slice(None if adapts else 0)
    shown = Samples(support.inputs[kept], support.y[kept], classes=("",) * support.y.shape[1])
    statistics = target.support_statistics(learner, shown)
    scores = learner.score(learner.adapt_in_training(target.encode_targets(learner, statistics, support)), query.inputs)
    loss = target.loss(scores, target.encode_targets(learner, statistics, query).y)
    return loss, target.decode(learner, statistics, query.inputs, scores if adapts else None), query.y


def given(episodes: Episodes, cohort: Cohort) -> Validation:
    if shared := Fingerprints.of(episodes.cohort).shared(cohort):
        what, count = next(iter(shared.items()))
        raise InputError(
            f"{count} rows of the validation cohort have a {what} that is in the training data too. "
            "Make the two with cohort.split, or leave validate= out."
        )
    return Validation.like(episodes, cohort.labelled(), "a cohort of its own")


def hold_out(episodes: Episodes, seed: int) -> tuple[Episodes, Validation]:
    """Hold out classes if both sides can still make episodes, else a site, else patients."""
    for held_out, (rest, held) in _splits(episodes, np.random.default_rng(seed)):
        with suppress(InputError):
            training = episodes.over(rest)
            validation = Validation.like(training, held, held_out)
            training.draw(0), validation.episodes.draw(0)
            return training, validation
    raise InputError("The cohort has too few patients to hold any out for validation. Use validate=False.")


def _splits(episodes: Episodes, rng: np.random.Generator) -> Iterator[tuple[str, tuple[Cohort, Cohort]]]:
    cohort = episodes.cohort
    if not isinstance(episodes, ClassEpisodes):
        # Where there are enough, 9 are held out, which is what a 90% prediction interval needs.
        if (patients := len(set(cohort.units))) > 1:
            held = max(patients // 4, min(9, patients // 3), min(2, patients - 1))
            yield "patients", cohort.split(share=held / patients, seed=int(rng.integers(2**31)))
        return
    within = episodes.options["within"]
    if classes := _classes_to_hold(episodes, rng):
        others, named = cohort.split(classes=classes)
        tasks = len(named.table[["label", within or "label"]].drop_duplicates())
        yield f"{len(classes)} classes", (others, balanced_sample(named, _MOST_ROWS_A_CLASS * tasks))
    for column in dict.fromkeys([within or "site", "site"]):
        sizes = cohort.column(column).value_counts().sort_index().sort_values(kind="stable")
        # Those near the median first: the largest is missed most in training, and the smallest says least.
        for name in sorted(sizes.index, key=lambda name: abs(sizes[name] - sizes.median()))[: 5 * (len(sizes) > 1)]:
            rest, there = apart_from(cohort.column(column).eq(name).to_numpy(), cohort.units)
            yield f"a {column}", (cohort.take(rest), cohort.take(there))
    yield "patients", split_patients(cohort, 0.25, rng)


def _classes_to_hold(episodes: ClassEpisodes, rng: np.random.Generator) -> list[str]:
    """A fifth of the classes, or of a few a third. Where each belongs to one data set, that many of each set's."""
    cohort, within = episodes.cohort, episodes.options["within"]
    rows = pd.DataFrame({"label": cohort.column("label"), "task": cohort.column(within) if within else 0})
    rows = rows[~rows.label.isin(episodes.left_out)].dropna().drop_duplicates()
    tasks = [sorted(set(each)) for _, each in rows.label.groupby(rows.task if rows.label.is_unique else lambda _: 0)]
    counts = (min(100, max(round(n / 5), min(4, n // 3), 2)) * (n >= 4) for n in map(len, tasks))
    return [name for each, n in zip(tasks, counts, strict=True) for name in rng.choice(each, n, replace=False).tolist()]


def split_patients(cohort: Cohort, share: float, rng: np.random.Generator) -> tuple[Cohort, Cohort]:
    """`(rest, held)`, where `held` has that share of each class's patients, and two at least."""
    held = np.zeros(cohort.units.max() + 1, bool)
    for rows in cohort.table.groupby("label").indices.values():
        units = rng.permutation(np.unique(cohort.units[rows]))
        wanted = max(2, round(share * len(units))) * (len(units) >= 4)
        held[units[~held[units]][: max(0, wanted - held[units].sum())]] = True
    rest, named = apart_from(held[cohort.units], cohort.units)
    return cohort.take(rest), cohort.take(named)
