"""One class a sample."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.targets.base import Answering, Fields, Labels, Outputs, Target
from metamed.targets.calibration import fitted_scale
from metamed.targets.weights import balancing
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.inputs.base import Rows


def one_hot(labels: Labels, classes: Outputs) -> Tensor:
    """`[n, classes]`."""
    return torch.zeros(len(labels), len(classes)).scatter_(1, _indices(labels, classes)[:, None], 1.0)


def _indices(labels: Labels, classes: Outputs) -> Tensor:
    indices = {name: index for index, name in enumerate(classes)}
    return torch.tensor([indices[label] for label in labels], dtype=torch.long)


class Classes(Target):
    """`y` is one-hot, or holds a soft label's probabilities. Classes weigh equally."""

    name = label_type = "class"
    keeps_known = False
    sides = 1

    def outputs(self, labels: Labels) -> list[str]:
        return sorted(set(labels))

    def encode(self, labels: Labels, outputs: Outputs) -> Tensor:
        return one_hot(labels, outputs)

    def encode_sparse(self, labels: Labels, outputs: Outputs) -> Tensor:
        where = torch.stack([torch.arange(len(labels)), _indices(labels, outputs)])
        shape = len(labels), len(outputs)
        return torch.sparse_coo_tensor(where, torch.ones(len(labels)), shape, check_invariants=True, is_coalesced=True)

    def strata(self, labels: Labels) -> Rows:
        return pd.factorize(np.array(labels, object))[0]

    def output_names(self, labels: Labels, known: Outputs, has_pool: bool) -> list[str]:
        classes = super().output_names(labels, known, has_pool)
        if len(classes) == 1 and has_pool:
            return [*classes, "other" if classes != ["other"] else "not other"]
        if len(classes) < 2:
            raise InputError(
                f"A predictor needs 2 classes, and the support set has {listed(classes) or 'none'}. Add examples of "
                "another class, such as healthy cases; give unlabelled=; or use keep_known=True with a trained learner."
            )
        return classes

    def prior_rows(self, rows: Cohort, fewest_patients: int) -> Cohort:
        patients = rows.column("patient").groupby(rows.column("label")).transform("nunique")
        if not len(rows := rows.take(patients >= fewest_patients)):
            raise InputError(f"No class has {fewest_patients} patients to learn from. Add patients, or use adapt.")
        return rows

    def weights(self, y: Tensor) -> Tensor:
        return balancing(y)

    def least_squares_y(self, y: Tensor) -> Tensor:
        return 8 * y

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Class-balanced cross-entropy."""
        return -(self.weights(y) * (y * scores.log_softmax(dim=1)).sum(dim=1)).mean()

    def supervised_loss(self, scores: Tensor, y: Tensor, selection: Tensor) -> Tensor:
        return self.loss(scores, y @ selection)

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """Balanced accuracy, from 0 to 1."""
        return (self.weights(y) * (answers.argmax(dim=1) == y.argmax(dim=1))).mean()

    def fallback(self, answers: Answering, shots: int, patients: int) -> Fields:
        return {"scales": [(k, fitted_scale(*answers(k), min(100, patients))) for k in sorted({1, shots})]}

    def centred(self, scores: Tensor) -> Tensor:
        return scores - scores.mean(dim=1, keepdim=True)


class QuestionAnswers(Classes):
    """Answers to questions about pictures. They weigh as often as they were given, or a rare one would rival "yes"."""

    name = "answer"
    free_text = True
    weights = Target.weights
