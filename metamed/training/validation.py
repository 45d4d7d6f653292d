"""What `train` holds out, and what it measures there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.targets import Number
from metamed.targets.calibration import fitted_scale
from metamed.training.callbacks import Scores
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.splits import apart_from
from tasksets.episode import Samples
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes

_EPISODES = 60
_PLAIN = {"rotations": False, "colours": False, "interpolate": 0.0, "augment": None, "unequal": False}


@dataclass(frozen=True)
class Validation:
    """Fixed episodes from rows that training does not see. `held_out` says which those are."""

    episodes: Episodes
    held_out: str

    @classmethod
    def like(cls, training: Episodes, cohort: Cohort, held_out: str) -> "Validation":
        if not isinstance(training, ClassEpisodes):
            try:
                return cls(
                    training.over(cohort, count=_EPISODES // 2 if cohort.label_type == "mask" else _EPISODES), held_out
                )
            except InputError:  # Too few patients for as many shots as in training.
                return cls(training.over(cohort, count=_EPISODES, shots=None), held_out)
        episodes = training.over(cohort, ways=None, shots=None, count=_EPISODES, **_PLAIN)
        ways, shots = (
            min(own[1], other[0]) for own, other in [(episodes.ways, training.ways), (episodes.shots, training.shots)]
        )
        if shots < episodes.shots[1] or ways < episodes.ways[1]:
            with suppress(InputError):  # Fewer shots were asked for than fit, but a class has none to give.
                episodes = episodes.over(cohort, ways=(2, ways) if episodes.options["within"] else ways, shots=shots)
        return cls(episodes, held_out)

    def scores(self, learner: Learner) -> Scores:
        losses, answers, truths = zip(*_answers(learner, self.episodes), strict=True)
        accuracies = list(map(learner.target.accuracy, answers, truths))
        return {"accuracy": torch.stack(accuracies).mean().item(), "loss": torch.stack(losses).mean().item()}

    @torch.no_grad()
    def calibration(self, learner: Learner) -> dict[str, Any]:
        """What a predictor falls back on where its support set has too few patients to calibrate it."""
        if isinstance(learner.target, Number):
            most = self.episodes.shots[1]
            return {
                "errors": [
                    self._errors(learner, shots) for shots in sorted({0, 1, 2, 3, 5, 10, 20, most}) if shots <= most
                ]
            }
        return {"scales": self._scales(learner)} if isinstance(self.episodes, ClassEpisodes) else {}

    def _errors(self, learner: Learner, shots: int) -> dict[str, Any]:
        episodes, errors = self.episodes.over(self.episodes.cohort, shots=max(1, shots)), []
        for _, answers, y in _answers(learner, episodes, adapts=shots > 0):
            errors += (answers - y).abs()[:, 0].tolist()
        quantiles = np.quantile(errors, np.linspace(0, 1, 101)).tolist()
        return {"shots": shots, "quantiles": quantiles, "patients": len(set(episodes.cohort.units))}

    def _scales(self, learner: Learner) -> list[tuple[int, float]]:
        """For 1 shot and for more, the factor that calibrated the learner's scores here."""
        assert isinstance(self.episodes, ClassEpisodes)
        cohort, scales = self.episodes.cohort, []
        for shots in sorted({1, self.episodes.shots[1]}):
            usable = cohort.take(~cohort.column("label").isin(self.episodes.left_out))
            episodes = self.episodes.over(usable, ways=self.episodes.ways[1], shots=shots, count=_EPISODES // 2)
            _, *sides = zip(*_answers(learner, episodes), strict=True)
            scores, y = (torch.cat(each).cpu() for each in sides)
            scales.append((shots, fitted_scale(scores, y, min(100, len(set(cohort.units))))))
        return scales


def _answers(learner: Learner, episodes: Episodes, adapts: bool = True) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each episode: the loss, the answers, and the labels. What training knows of findings takes no part."""
    target = learner.target
    for episode in episodes:
        support, query = map(learner.loaded, episode)
        kept = slice(None if adapts else 0)
        frame = target.support_statistics(
            learner, Samples(support.inputs[kept], support.y[kept], classes=("",) * support.y.shape[1])
        )
        scores = learner.score(learner.adapt(target.pose(learner, frame, support)), query.inputs)
        loss = target.loss(scores, target.pose(learner, frame, query).y)
        yield loss, target.decode(learner, frame, query.inputs, scores if adapts else None), query.y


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
        yield f"{len(classes)} classes", cohort.split(classes=classes)
    for column in dict.fromkeys([within or "site", "site"]):
        sizes = cohort.column(column).value_counts().sort_index().sort_values(kind="stable")
        # Those near the median first: the largest is missed most in training, and the smallest says least.
        for name in sorted(sizes.index, key=lambda name: abs(sizes[name] - sizes.median()))[: 5 * (len(sizes) > 1)]:
            rest, held = apart_from(cohort.column(column).eq(name).to_numpy(), cohort.units)
            yield f"a {column}", (cohort.take(rest), cohort.take(held))
    yield "patients", split_patients(cohort, 0.25, rng)


def _classes_to_hold(episodes: ClassEpisodes, rng: np.random.Generator) -> list[str]:
    """A fifth of the classes, and two at least. Where each belongs to one data set, that many of each set's."""
    cohort, within = episodes.cohort, episodes.options["within"]
    rows = pd.DataFrame({"label": cohort.column("label"), "task": cohort.column(within) if within else 0})
    rows = rows[~rows.label.isin(episodes.left_out)].dropna().drop_duplicates()
    tasks = [sorted(set(each)) for _, each in rows.label.groupby(rows.task if rows.label.is_unique else lambda _: 0)]
    counts = (int(np.clip(round(len(each) / 5), 2, 100)) * (len(each) >= 4) for each in tasks)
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
