"""Learners, one method per file. Importing this registers them."""

from metamed.learners.base import Learner, State
from metamed.learners.blackbox.hypernetwork import HyperNetwork
from metamed.learners.blackbox.mann import MANN
from metamed.learners.blackbox.transformer import Transformer
from metamed.learners.metric.feat import FEAT
from metamed.learners.metric.frn import FRN
from metamed.learners.metric.generated import GeneratedExamples
from metamed.learners.metric.local import LocalPrototypes
from metamed.learners.metric.logistic import Logistic
from metamed.learners.metric.matching import MatchingNet
from metamed.learners.metric.protonet import ProtoNet
from metamed.learners.metric.relation import RelationNet
from metamed.learners.metric.ridge import Ridge
from metamed.learners.metric.tim import TIM
from metamed.learners.optimization.anil import ANIL
from metamed.learners.optimization.finetune import FineTune
from metamed.learners.optimization.fomaml import FOMAML
from metamed.learners.optimization.maml import MAML
from metamed.learners.optimization.metasgd import MetaSGD
from metamed.learners.optimization.pmf import PMF
from metamed.learners.optimization.reptile import Reptile
from metamed.learners.terms.differential import Differential

__all__ = [
    "ANIL",
    "FEAT",
    "FOMAML",
    "FRN",
    "MAML",
    "MANN",
    "PMF",
    "TIM",
    "Differential",
    "FineTune",
    "GeneratedExamples",
    "HyperNetwork",
    "Learner",
    "LocalPrototypes",
    "Logistic",
    "MatchingNet",
    "MetaSGD",
    "ProtoNet",
    "RelationNet",
    "Reptile",
    "Ridge",
    "State",
    "Transformer",
]
