"""A differential diagnosis from ontology terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.phenotypes import Phenotypes
from metamed.learners.base import Learner, State
from metamed.learners.terms.evidence import Evidence, lengths
from metamed.learners.terms.known import KnownClasses
from metamed.learners.terms.profiles import Lookup, Profiles, mentioned
from metamed.learners.traits import Traits
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Episode, Samples
from tasksets.samplers.wide import WideEpisodes

MOST_PAIRS = 2**18  # Of a term and a class, to weigh at a time.
_FEATURES, _HIDDEN = 17, 64
_START = [1.9, 2.4]  # The weights of the likelihood ratio and the cosine. They give calibrated logits with no training.
_DENIED, _EXCLUDED = 0.5, 0.25  # Those of a term that the class lacks, and of one that the patient lacks.


@register("differential")
class Differential(Learner):
    """Weighs each of a patient's terms against each class's profile, and adds the weights up.

    A profile is the share of the class's examples that have each term; HPO's frequencies count as two patients.
    Untrained, a term's weight is its likelihood ratio (Robinson et al., 2020) and its cosine with the profile. Episodes
    train a small network to correct that. Time and memory grow in line with the classes.
    """

    traits = Traits(keeps_examples=False, deterministic=True)
    encoder: Phenotypes
    lr, steps, sampler, sparse_labels = 0.02, 150, WideEpisodes, True

    @classmethod
    def is_usual_for(cls, cohort: Cohort) -> bool:
        return cohort.encoded_kind in Phenotypes.kinds and WideEpisodes.suits(cohort)

    @property
    def known(self) -> list[str]:
        return [] if self.prior.metadata.named is None else self.training_classes.names

    def set_target(self, cohort: Cohort) -> None:
        if not self.is_usual_for(cohort):
            raise InputError(
                'The learner "differential" tells classes from ontology terms. Use another, such as "ridge".'
            )
        super().set_target(cohort)

    def resolve_encoder(self, cohort: Cohort) -> Encoder:
        if not isinstance(encoder := super().resolve_encoder(cohort), Phenotypes):
            raise InputError('The learner "differential" needs the encoder "terms". Leave encoder= out.')
        return encoder

    def build(self, width: int) -> None:
        self.encoder.requires_grad_(False)  # Its vectors serve novelty and search; scores do not use them.
        self.training_classes = KnownClasses()
        self.weights = nn.Parameter(torch.tensor(_START + [0.0] * (_FEATURES - len(_START))))
        self.power = nn.Parameter(torch.tensor(0.5))
        hidden, output = nn.Linear(_FEATURES, _HIDDEN), nn.Linear(_HIDDEN, 1, bias=False)
        nn.init.zeros_(output.weight)
        self.network = nn.Sequential(hidden, nn.ReLU(inplace=True), output)

    def fit_encoder(self, cohort: Cohort) -> None:
        super().fit_encoder(cohort)
        patients = cohort.column("patient").groupby(cohort.column("label")).transform("nunique")
        self._remember(cohort.take(patients > 1))

    def fit_prior(self, cohort: Cohort) -> None:
        """Keep the training classes' profiles, where other learners keep a regression onto those classes."""
        self._remember(cohort)
        self.prior.describe(cohort)

    def _remember(self, cohort: Cohort) -> None:
        if len(cohort):
            y = self.target.encode_sparse(cohort.column("label"), cohort.classes)
            profiles = Profiles.of(self.encoder, self.to_device(self.encoder.prepare(cohort)), y)
            self.training_classes.fit(profiles, cohort.classes, self.to_device)

    def prepare(self, episode: Episode[Any]) -> Episode[Samples]:
        """The prepared episode, without the queries' excluded terms, which are often a paper's checklist."""
        support, query = super().prepare(episode)
        return Episode(support, replace(query, inputs=self.encoder.observed(query.inputs)))

    def adapt(self, support: Samples) -> State:
        return self.state_of(Profiles.of(self.encoder, support.inputs, support.y), support.classes)

    def state_of(self, profiles: Profiles, classes: Sequence[str]) -> State:
        """The state that `score` takes, for these profiles. A training class is not counted as its own neighbour."""
        have, named, asked, lack, _ = profiles.proportions
        either, breadth = mentioned(have, asked), self.encoder.breadth.cpu().numpy()
        sizes = lengths(have, breadth), lengths(either, breadth), named.sum(axis=1), lack.sum(axis=1)
        state = profiles.packed() | {"sizes": torch.from_numpy(np.stack(sizes))}
        state |= self.training_classes.neighbours(either, ~pd.Index(self.training_classes.names).isin(classes))
        return {name: self.to_device(each) for name, each in state.items()}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        rows, indices, frequencies, _ = self.encoder.signs(inputs)
        seen, votes = frequencies > 0, torch.ones_like(indices, dtype=self.power.dtype)
        # Terms that say the same share one vote, and many terms say less than their sum, since they are correlated.
        votes[seen] /= self._overlap(rows[seen], indices[seen]).clamp(min=1)
        scores = votes.new_zeros(len(inputs), len(state["counts"]))
        for chosen, weigh in (seen, self._observed), (~seen, _excluded):
            if not chosen.any():
                continue
            patients, own = rows[chosen], votes[chosen]
            weights = own * _sums(own, patients)[patients] ** -self.power
            distinct, columns = indices[chosen].unique(return_inverse=True)
            table = torch.cat([weigh(state, some) for some in distinct.split(max(1, MOST_PAIRS // scores.shape[1]))])
            starts = torch.searchsorted(patients, torch.arange(len(inputs), device=rows.device))
            scores = scores + functional.embedding_bag(
                columns, table.to(scores), starts, mode="sum", per_sample_weights=weights.to(scores)
            )
        return scores

    def _observed(self, state: State, indices: Tensor) -> Tensor:
        """What each observed term says of each class, `[terms, classes]`."""
        evidence = Evidence(self.encoder, state, indices)
        features = evidence.basic()
        if trained := self.training_classes.names:
            features += [*evidence.further(), *self.training_classes.features(state, evidence)]
        pairs = torch.stack(torch.broadcast_tensors(*features)).flatten(1).T
        weights = pairs @ self.weights[: len(features)]
        if trained:  # In parts whose hidden layer stays in the processor's cache.
            weights = weights + torch.cat([self.network(part) for part in pairs.split(4096)])[:, 0]
        # The network is not shown a profile's denials, so it cannot learn to count them for the disease.
        return weights.view_as(features[0]) - _DENIED * evidence.denial()

    def _overlap(self, rows: Tensor, indices: Tensor) -> Tensor:
        """For each term, the sum of its cosines with all of its patient's terms, by their narrower ancestors."""
        owners, above, _ = self.encoder.lineage(indices)
        values = (-self.encoder.breadth[above].log() - 2).clamp(min=1e-3)
        values = values * _sums(values.square(), owners).rsqrt()[owners]
        _, entry = (rows[owners] * self.encoder.width + above).unique(return_inverse=True)
        return _sums(values * _sums(values, entry)[entry], owners)


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    """The sum of the values in each group, by its number. A weighted `bincount` has no exact kernel on CUDA."""
    return values.new_zeros(int(groups.max()) + 1 if len(groups) else 0).index_add(0, groups, values)


def _excluded(state: State, indices: Tensor) -> Tensor:
    """What each excluded term says of each class. It is not learned, and never speaks for one."""
    return _EXCLUDED * torch.log1p(-0.8 * Lookup(state, indices).roots("have").square())
