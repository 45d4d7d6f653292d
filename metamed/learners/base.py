"""The learner contract."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from metamed.backbones.base import queued
from metamed.core.logged import logged
from metamed.core.modules import Component, device_of, evaluating, is_frozen, live_norms
from metamed.core.output import PathLike
from metamed.core.registry import LEARNERS
from metamed.encoders.base import Encoder, vector_width
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, learners_encoder, resolved
from metamed.learners.novelty import Novelty
from metamed.learners.prior import Prior
from metamed.learners.record import TrainingRecord
from metamed.learners.saving import private_parts, stored_learner
from metamed.learners.traits import Traits
from metamed.nn.functional import soft_labels
from metamed.nn.inner import is_stackable
from metamed.storage import Stored
from metamed.storage.companion import write_model
from metamed.targets import Classes, Target, target_for
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.episode import Draw, Episode, Samples, blended
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes

State = dict[str, Tensor]
_MOST_NUMBERS = 160_000_000  # How much of the training rows' features `fit` holds in memory.


class Learner(Component):
    """A function from a few labelled examples to a predictor. Its parameters are the meta-parameters.

    Call it as `learner(support_x, support_y, query_x)` for the queries' logits. A new method writes `adapt` and
    `score`, and `build` if it has layers whose size depends on the encoder's.

    Args:
        encoder: A name, an `Encoder`, or a module that gives vectors, tokens or feature maps. By default
            what suits the data.

    Attributes:
        width: The length of the encoder's vectors, once the learner has seen data.
        target: What depends on the type of label, such as the loss.
        prior: What the training classes look like.
        record: What training found, in `record.facts`: the step that was kept, validation scores and the like.
    """

    registry = LEARNERS
    traits: ClassVar[Traits] = Traits()
    lr: ClassVar[float | None] = None  # The outer step size for the learner's own layers, if not the encoder's.
    batch: ClassVar[int] = 1  # Episodes a training step, by default.
    most_examples: ClassVar[int] = 20_000  # How many points of a mask it can adapt to in reasonable time.
    steps: ClassVar[int | None] = None  # Training steps by default, if not the encoder's.
    sampler: ClassVar[type[Episodes] | None] = None  # What it trains on by default, if not the labels' usual episodes.
    sparse_labels: ClassVar[bool] = False  # Whether `adapt` also takes `y` as a sparse tensor, for many classes.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.traits = vars(cls).get("traits", Traits())

    def __init__(self, encoder: EncoderLike = None) -> None:
        super().__init__()
        self.encoder: Encoder = learners_encoder(encoder)
        self.settings.pop("encoder", None)
        self.target: Target = Classes()
        self.prior, self.novelty, self.record = Prior(), Novelty(), TrainingRecord()
        self.width = 0

    def after_construction(self) -> None:
        super().after_construction()
        if self.traits.builds_early and not isinstance(self.encoder, UnresolvedEncoder):
            self.build(1)

    def change_setting(self, name: str, value: Any) -> None:
        if name == "encoder" or value == self.settings.get(name, ...):
            return
        try:
            before, after = (_layer_names(type(self), self.settings | change) for change in ({}, {name: value}))
        except TypeError as error:
            raise InputError(f"{type(self).__name__} does not let {name} be chosen. Use another learner.") from error
        if before != after:
            raise InputError(f"{name} decides which layers the learner has. Give it to the constructor.")
        self.settings[name] = value

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({self.encoder!r}{settings})"

    @classmethod
    def is_usual_for(cls, cohort: Cohort) -> bool:
        """Whether it takes the place of "ridge" as the default for such a cohort."""
        return False

    @property
    def fingerprints(self) -> Fingerprints:
        """Digests of the training data, which no model file holds. They go with the encoder to its next learner."""
        return self.encoder.fingerprints

    @fingerprints.setter
    def fingerprints(self, seen: Fingerprints) -> None:
        self.encoder.fingerprints = seen

    @property
    def trained(self) -> bool:
        """Whether it has been fitted to training rows."""
        return bool(self.novelty.centres.numel())

    @property
    def known(self) -> list[str]:
        """The classes, findings or organs that it was trained on."""
        return self.prior.classes or self.target.known

    @property
    def regresses(self) -> bool:
        """True if it takes a number as it is, `y [n, 1]`. Other learners get it as two soft classes, low and high."""
        return False

    @property
    def stackable(self) -> bool:
        """Whether several episodes may run at once: it declares so, and its encoder is pure and keeps no statistics."""
        return self.traits.stackable and is_stackable(self.encoder) and not any(live_norms(self.encoder))

    def build(self, width: int) -> None:
        """Create the layers that depend on the length of the encoder's vectors."""

    def adapt(self, support: Samples) -> State:
        """The task's parameters, from its examples."""
        raise NotImplementedError

    def adapt_in_training(self, support: Samples) -> State:
        """What validation adapts by: `adapt`, unless that has a costly stage that training goes without."""
        return self.adapt(support)

    def score(self, state: State, inputs: Tensor) -> Tensor:
        """Unnormalised scores `[n, outputs]`, each from its own input and the state alone."""
        raise NotImplementedError

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """The queries' logits `[queries, ways]`, after adapting to the support set.

        Args:
            support_x: `[n, ...]`, as the encoder takes them.
            support_y: Integers `[n]` from 0, or soft labels `[n, ways]`. With one more axis in front, all three
                arguments and the result have a leading axis of tasks.
            query_x: `[queries, ...]`.
        """
        y = soft_labels(support_y, len(support_x)).to(self.prior.weight.dtype)
        if y.ndim == 3:
            return torch.stack([self.forward(*task) for task in zip(support_x, y, query_x, strict=True)])
        if not self.width:
            self._build_on_first_call(support_x)
        support, queries = self.encoder.prepare_tensor(support_x), self.encoder.prepare_tensor(query_x)
        return self.score(self.adapt(Samples(support, y)), queries)

    def _build_on_first_call(self, inputs: Tensor) -> None:
        with torch.inference_mode(False):  # Lightning's first call is a validation, whose tensors could not be trained.
            self.encoder = self.encoder.setup_from_tensor(inputs)
            prepared = self.to_device(self.encoder.prepare_tensor(inputs[:2]))
            missed = self._build_in_place(vector_width(self.encoder, prepared))
        if missed and torch.is_grad_enabled():
            warnings.warn(
                f"This first call created {listed(missed)}, which an optimiser that was made earlier does not train. "
                "Call the learner once under torch.no_grad() before you make the optimiser.",
                stacklevel=5,
            )

    def _build_in_place(self, width: int) -> list[str]:
        """Build, keeping the parameters that an optimiser may already hold. Returns the names of the others."""
        early, missed = dict(self.named_parameters()), []
        self._build_anew(width)
        for name, built in list(self.named_parameters()):
            if name in early:
                if early[name].shape != built.shape:
                    early[name].data = built.data
                owner, _, attribute = name.rpartition(".")
                self.get_submodule(owner).register_parameter(attribute, early[name])
            elif built.requires_grad:
                missed.append(name)
        return missed

    def _build_anew(self, width: int) -> None:
        self.width = width
        self.record.metadata = replace(self.record.metadata, groups=self.encoder.groups)
        self.build(width)
        self.to(self.prior.weight).train(self.training)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "width"] = torch.tensor(self.width)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (width := int(state.pop(prefix + "width", 0))) and width != self.width:
            self.encoder = self.encoder.setup_from_tensor(torch.empty(0))
            self._build_in_place(width)
        super()._load_from_state_dict(state, prefix, *rest)

    def loss(self, episode: Episode[Any]) -> Tensor:
        """The meta-loss: by default that of the queries, after adapting to the support set."""
        support, query = self.prepare(episode)
        return self.target.loss(self.score(self.adapt(support), query.inputs), query.y)

    def logged(self, name: str, term: Tensor) -> Tensor:
        """Return `term`, a part of the loss, and have `train` write it to the log under `name`."""
        return logged(name, term)

    def prepare(self, episode: Episode[Any]) -> Episode[Samples]:
        """Load a sampler's episode onto the learner's device. One that is loaded already is returned as it is."""
        if not isinstance(episode.support, Draw):
            return episode
        support, query = map(self.loaded, episode)
        encode = partial(self.target.encode_targets, self, self.target.support_statistics(self, support))
        return Episode(encode(support), encode(query))

    def loaded(self, draw: Draw) -> Samples:
        """One side of an episode, before the target has encoded its labels."""
        inputs = self.encoder.prepare(draw.cohort, draw.views)
        if draw.blend:
            partners, weights = draw.blend
            inputs = blended(inputs, self.encoder.prepare(partners.cohort, partners.views), weights)
        return Samples(self.to_device(inputs), self.to_device(draw.y), classes=draw.classes)

    def to_device(self, tensor: Tensor) -> Tensor:
        """On the learner's device and, if it holds floats, in the learner's precision."""
        own = self.prior.weight
        if own.is_cuda:
            tensor = queued(tensor, own.device)
        return tensor.to(own if tensor.is_floating_point() else own.device)

    def set_target(self, cohort: Cohort) -> None:
        """Take the cohort's type of label, and forget what was known of another."""
        if (target := target_for(cohort, self.target)) is not self.target:
            self.target, self.prior = target.to(self.prior.weight), Prior().to(self.prior.weight)
            self.record.metadata = replace(self.record.metadata, scales=[], errors=[], site_settings={})

    def setup(self, cohort: Cohort) -> Self:
        """Choose the encoder and create all parameters, from the shape of the data. `fit` does this too."""
        self.set_target(cohort)
        if not self.width or self.encoder.schema is None:
            self.resolve_encoder(cohort).setup(cohort)
            some = self.target.examples(self, cohort.take([0, -1])).take([0, -1])
            self.build_for(self.encoder.to(device_of(self.prior)).prepare(some))
        return self

    def resolve_encoder(self, cohort: Cohort) -> Encoder:
        """The encoder for this cohort. If it was only named so far, it is chosen now."""
        if not len(cohort):
            raise InputError("The cohort is empty. Check its source, and any split or take that made it.")
        if not self.width or self.encoder.schema is None:
            self.encoder = resolved(self.encoder, cohort).train(self.training)
        self.encoder.check_kind(cohort)
        return self.encoder

    def build_for(self, inputs: Tensor) -> None:
        """Build for the vectors that the encoder makes of these prepared inputs."""
        if (width := vector_width(self.encoder, self.to_device(inputs))) != self.width:
            self._build_anew(width)

    def fit(self, cohort: Cohort, fewest_patients: int = 2, made_up: bool = False) -> Self:
        """Estimate, without gradients, all that comes from training rows: the encoder's statistics and the prior.

        A class needs `fewest_patients` to enter the prior, since a summary of one patient is that patient's record.
        Labels that are `made_up` give no prior.
        """
        seen = cohort if made_up else cohort.labelled()
        self.fit_encoder(seen)
        rows = self.target.examples(self, seen)
        if not made_up and (known := self.target.prior_rows(rows, fewest_patients)):
            self.fit_prior(rows := known)
        sample = balanced_sample(rows, 2000 if self.encoder.estimates else 256)
        with evaluating(self):
            classes, patients = self.target.strata(sample.column("label")), pd.factorize(sample.column("patient"))[0]
            self.novelty.fit(self.embed(sample, self.encoder.plain_vectors), classes, patients)
        self.fingerprints |= Fingerprints.of(seen)
        return self

    def fit_encoder(self, cohort: Cohort) -> None:
        """Estimate what episodes need before they can run: the statistics of the encoder and of the labels."""
        self.setup(cohort)
        self.record.metadata = replace(self.record.metadata, groups=[])  # Training rows weigh them better.
        if self.encoder.estimates and not is_frozen(self.encoder):
            sample = balanced_sample(cohort, _MOST_NUMBERS // self.encoder.prepare(cohort.take([0])).numel())
            classes = torch.from_numpy(self.target.strata(sample.column("label")))
            with torch.no_grad():
                self.encoder.fit(self.to_device(self.encoder.prepare(sample)), self.to_device(classes))
        with evaluating(self):
            self.target.fit(self, self._affordable(cohort))

    def _affordable(self, cohort: Cohort) -> Cohort:
        """As many of the rows as are worth embedding for an estimate."""
        # A network that is not cached makes each row costly, and its prior gains little from more.
        most = _MOST_NUMBERS // max(self.width, len(cohort.classes)) if self.encoder.estimates else 5000
        return balanced_sample(cohort, most)

    def fit_prior(self, cohort: Cohort) -> None:
        """Estimate what is kept of the training classes."""
        sample = self._affordable(cohort)
        y = self.to_device(self.target.encode(sample.column("label"), sample.classes))
        with evaluating(self):
            self.prior.fit(self.embed(sample), y, self.target.weights(y), sample)

    def embed(self, cohort: Cohort, function: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The encoder's vectors of a whole cohort, or another function of its prepared inputs, in batches."""
        whole = torch.empty(0)  # Filled in place, since joining the batches would hold them all twice.
        for rows in torch.arange(len(cohort)).split(self.batch_rows):
            part = (function or self.encoder)(self.to_device(self.encoder.prepare(cohort.take(rows))))
            if not len(whole):
                whole = part.new_empty(len(cohort), *part.shape[1:])
            whole[rows] = part
        return whole

    @property
    def batch_rows(self) -> int:
        return self.encoder.batch_rows

    def save(self, path: PathLike) -> None:
        """Write the model file, which `load` opens offline, and beside it the companion file, for its owner alone."""
        write_model(path, Stored("learner", stored_learner(self)), self.fingerprints, private_parts(self))


def _layer_names(kind: type[Learner], settings: dict[str, Any]) -> list[str]:
    """The parameters that a learner with these settings has. Its constructor refuses settings that are not valid."""
    learner = kind(**settings)
    learner.encoder = learners_encoder(nn.Identity())
    learner.after_construction()
    return list(dict(learner.named_parameters()))


def balanced_sample(cohort: Cohort, most: int) -> Cohort:
    """At most `most` rows, the same each time, cut from the largest classes. Every class keeps a row."""
    if len(cohort) <= most:
        return cohort
    labels = cohort.column("label").sample(frac=1, random_state=0)
    turns = labels.groupby(labels).cumcount().sort_values(kind="stable")
    return cohort.take(np.sort(turns.index[: max(most, len(cohort.classes))]))
