"""The learner contract."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed import storage
from metamed.encoders.base import Encoder
from metamed.encoders.choice import EncoderLike, Pending, as_encoder
from metamed.learners.familiarity import Familiarity
from metamed.learners.prior import Prior
from metamed.modules import Fitted, Part, device_of, evaluating
from metamed.output import PathLike
from metamed.registry import LEARNERS
from metamed.targets import Classes
from tasksets.cohort import Cohort
from tasksets.episode import Draw, Episode, Samples, blended
from tasksets.errors import InputError
from tasksets.fingerprints import Fingerprints

State = dict[str, Tensor]
_TERMS: ContextVar[dict[str, Tensor] | None] = ContextVar("terms", default=None)
_MOST_NUMBERS = 160_000_000  # How much of the training rows' features `fit` holds in memory.


class Learner(Part):
    """A function from a few labelled examples to a predictor. Its parameters are the meta-parameters.

    A method writes `adapt` and `score`, and `build` if it has layers whose size depends on the encoder's.

    Args:
        encoder: A name, an `Encoder`, or any module that gives one vector per input. By default what suits the data.

    Attributes:
        width: The length of the encoder's vectors, once `fit` has run.
        prior: What the training classes look like.
        record: What training found, in `record.facts`: the step that was kept, validation scores and the like.
        fingerprints: Digests of the training data. They are never saved with the learner.
    """

    registry = LEARNERS
    lr: ClassVar[float | None] = None  # The outer step size for the learner's own layers, if not the encoder's.
    batch: ClassVar[int] = 1  # Episodes a training step, by default.
    target = Classes()

    def __init__(self, encoder: EncoderLike = None) -> None:
        super().__init__()
        self.encoder: Encoder = as_encoder(encoder)
        self.settings.pop("encoder", None)
        self.prior, self.familiarity, self.record = Prior(), Familiarity(), Fitted()
        self.width = 0
        self.fingerprints = Fingerprints()

    @property
    def trained(self) -> bool:
        """Whether it has been fitted to training rows."""
        return bool(self.prior.classes)

    @property
    def regresses(self) -> bool:
        """True if it takes a number as it is, `y [n, 1]`. Other learners get it as two soft classes, low and high."""
        return False

    def build(self, width: int) -> None:
        """Create the layers that depend on the length of the encoder's vectors."""

    def adapt(self, support: Samples) -> State:
        """The task's parameters, from its examples."""
        raise NotImplementedError

    def score(self, state: State, inputs: Tensor) -> Tensor:
        """Unnormalised scores `[n, outputs]`, each from its own input and the state alone."""
        raise NotImplementedError

    def loss(self, episode: Episode[Any]) -> Tensor:
        """The meta-loss: by default that of the queries, after adapting to the support set."""
        support, query = self.prepare(episode)
        return self.target.loss(self.score(self.adapt(support), query.inputs), query.y)

    def logged(self, name: str, term: Tensor) -> Tensor:
        """Return `term`, a part of the loss, and have `train` write it to the log under `name`."""
        if (terms := _TERMS.get()) is not None:
            terms[name] = term.detach()
        return term

    def prepare(self, episode: Episode[Any]) -> Episode[Samples]:
        """Load a sampler's episode onto the learner's device. One that is loaded already is returned as it is."""
        support, query = (self._samples(side) if isinstance(side, Draw) else side for side in episode)
        return Episode(support, query)

    def _samples(self, draw: Draw) -> Samples:
        inputs = self.encoder.prepare(draw.cohort, draw.views)
        if draw.blend:
            partners, weights = draw.blend
            inputs = blended(inputs, self.encoder.prepare(partners.cohort, partners.views), weights)
        return Samples(self.placed(inputs), self.placed(draw.y), classes=draw.classes)

    def placed(self, tensor: Tensor) -> Tensor:
        """On the learner's device and, if it holds floats, in the learner's precision."""
        own = self.prior.weight
        return tensor.to(own.device, own.dtype if tensor.is_floating_point() else None)

    def setup(self, cohort: Cohort) -> Self:
        """Settle the encoder and create all parameters, from the shape of the data. `fit` does this too."""
        if not self.width:
            self.settle_encoder(cohort).setup(cohort)
            self.size_to(self.encoder.to(device_of(self.prior)).prepare(cohort.take([0, -1])))
        return self

    def settle_encoder(self, cohort: Cohort) -> Encoder:
        if not len(cohort):
            raise InputError("The cohort is empty. Check its source, and any split or take that made it.")
        if isinstance(self.encoder, Pending):
            self.encoder = self.encoder.resolve(cohort).train(self.training)
        self.encoder.accept(cohort)
        return self.encoder

    def size_to(self, inputs: Tensor) -> None:
        """Build for the vectors that the encoder makes of these prepared inputs."""
        with evaluating(self):
            try:
                vectors = self.encoder(self.placed(inputs))
            except RuntimeError as error:
                raise InputError(
                    f"The encoder fails on inputs of the shape {tuple(inputs.shape[1:])}: {error}. "
                    "Change the encoder, or the inputs' shape."
                ) from error
        if not isinstance(vectors, Tensor) or vectors.shape[:-1] != (len(inputs),):
            raise InputError(
                "The encoder must give one vector per input, [n, d]. End it with nn.Flatten() or a pooling."
            )
        if vectors.shape[1] != self.width:
            self.width = vectors.shape[1]
            self.build(self.width)
            self.to(vectors).train(self.training)

    def fit(self, cohort: Cohort, fewest_patients: int = 2) -> Self:
        """Estimate, without gradients, all that comes from training rows: the encoder's statistics and the prior.

        A class needs `fewest_patients` to enter the prior, since a summary of one patient is that patient's record.
        """
        labelled = cohort.labelled()
        self.fit_encoder(labelled)
        patients = labelled.column("patient").groupby(labelled.column("label")).transform("nunique")
        if not len(summarised := labelled.take(patients >= fewest_patients)):
            raise InputError(f"No class has {fewest_patients} patients to learn from. Add patients, or use adapt.")
        self.fit_prior(summarised)
        sample = balanced_sample(summarised, 2000 if self.encoder.estimates else 256)
        with evaluating(self):
            self.familiarity.fit(self.embed(sample, self.encoder.appearance), self._class_numbers(sample))
        self.fingerprints |= Fingerprints.of(labelled)
        return self

    def fit_encoder(self, cohort: Cohort) -> None:
        if self.setup(cohort).encoder.estimates:
            sample = balanced_sample(cohort, _MOST_NUMBERS // self.encoder.prepare(cohort.take([0])).numel())
            with torch.no_grad():
                self.encoder.fit(self.placed(self.encoder.prepare(sample)), self._class_numbers(sample))

    def _class_numbers(self, cohort: Cohort) -> Tensor:
        return self.placed(torch.from_numpy(pd.factorize(cohort.column("label"))[0]))

    def fit_prior(self, cohort: Cohort) -> None:
        # A network that is not cached makes each row costly, and its prior gains little from more.
        most = _MOST_NUMBERS // max(self.width, len(cohort.classes)) if self.encoder.estimates else 5000
        sample = balanced_sample(cohort, most)
        y = self.placed(self.target.encode(sample.column("label"), sample.classes))
        with evaluating(self):
            self.prior.fit(self.embed(sample), y, sample.classes, cohort.reading.named_labels)

    def embed(self, cohort: Cohort, function: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The encoder's vectors of a whole cohort, or another function of its prepared inputs, in batches."""
        starts = range(0, len(cohort), self.batch_rows)
        batches = (cohort.take(np.arange(start, min(start + self.batch_rows, len(cohort)))) for start in starts)
        return torch.cat([(function or self.encoder)(self.placed(self.encoder.prepare(each))) for each in batches])

    @property
    def batch_rows(self) -> int:
        """How many inputs to run at a time outside an episode."""
        return 1024 if self.encoder.estimates else 64

    def stored(self) -> dict[str, Any]:
        if LEARNERS.name_of(self) is None:
            raise InputError(
                f'{type(self).__name__} has no name to be saved under. Decorate it with @register("name").'
            )
        if not self.width:
            raise InputError("The learner has not seen any data, so there is nothing to save. Train it first.")
        tree = storage.describe(self)
        tree["settings"]["encoder"] = storage.describe(self.encoder)
        return {"tree": tree, "width": self.width} | storage.prefixed("learner.", self.state_dict())

    @staticmethod
    def restored(stored: storage.Stored, modules: dict[str, Any]) -> "Learner":
        learner: Learner = storage.construct(stored.values["tree"], modules)
        precision = stored.values["learner.prior.weight"].dtype
        # The encoder and the record come first, since the learner's layers are sized by them.
        learner.encoder.to(precision).load_state_dict(stored.under("learner.encoder."))
        learner.record.load_state_dict(stored.under("learner.record."))
        learner.width = stored.values["width"]
        learner.build(learner.width)
        learner.to(precision)
        own = {key: value for key, value in stored.under("learner.").items() if not key.startswith("encoder.")}
        missing, unexpected = learner.load_state_dict(own, strict=False)
        if faults := [key for key in missing if not key.startswith("encoder.")] + unexpected:
            raise KeyError(", ".join(faults))
        return learner.eval()

    def save(self, path: PathLike) -> None:
        """Write one file, which `load` opens offline."""
        storage.write(path, storage.Stored("learner", self.stored()))


@contextmanager
def logged_terms() -> Iterator[dict[str, Tensor]]:
    """Collect what a loss passes to `Learner.logged`."""
    terms: dict[str, Tensor] = {}
    token = _TERMS.set(terms)
    try:
        yield terms
    finally:
        _TERMS.reset(token)


def balanced_sample(cohort: Cohort, most: int) -> Cohort:
    """At most `most` rows, the same each time, cut from the largest classes. Every class keeps a row."""
    if len(cohort) <= most:
        return cohort
    labels = cohort.column("label").sample(frac=1, random_state=0)
    turns = labels.groupby(labels).cumcount().sort_values(kind="stable")
    return cohort.take(np.sort(turns.index[: max(most, len(cohort.classes))]))
