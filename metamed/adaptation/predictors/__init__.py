"""A predictor class for each type of label, with the methods that apply to it."""

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors.classes import AnswerPredictor, ClassPredictor
from metamed.adaptation.predictors.findings import FindingPredictor
from metamed.adaptation.predictors.masks import MaskPredictor
from metamed.adaptation.predictors.numbers import NumberPredictor
from metamed.adaptation.predictors.probabilities import ProbabilityPredictor
from metamed.adaptation.predictors.scoring import ScoringPredictor
from metamed.learners.base import Learner
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Support

# By the name of the learner's target.
PREDICTORS: dict[str, type[Predictor]] = {
    "class": ClassPredictor,
    "answer": AnswerPredictor,
    "multilabel": FindingPredictor,
    "number": NumberPredictor,
    "mask": MaskPredictor,
}


def adapted(learner: Learner, support: Support, options: AdaptOptions) -> Predictor:
    """The predictor of examples that are prepared already, of the class that suits their labels."""
    return PREDICTORS[learner.target.name].adapted(learner, support, options)


__all__ = [
    "PREDICTORS",
    "AnswerPredictor",
    "ClassPredictor",
    "FindingPredictor",
    "MaskPredictor",
    "NumberPredictor",
    "Predictor",
    "ProbabilityPredictor",
    "ScoringPredictor",
    "adapted",
]
