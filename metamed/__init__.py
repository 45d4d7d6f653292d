"""Few-shot meta-learning for medicine. Research software, not a medical device.

Names load when they are first used, so that the command line's help needs no torch.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamed import nn, testing
    from metamed.adaptation.adapt import adapt
    from metamed.adaptation.predictor import Predictor
    from metamed.adaptation.predictors import ClassPredictor, FindingPredictor, MaskPredictor, NumberPredictor
    from metamed.adaptation.search import search
    from metamed.adaptation.suggest import suggest
    from metamed.analysis.drift import Drift
    from metamed.analysis.heat_maps import Explanation
    from metamed.core.mask_files import write_mask
    from metamed.core.registry import ENCODERS, LEARNERS, register
    from metamed.encoders import (
        Bag,
        Conv4,
        Dense,
        Embeddings,
        Encoder,
        Network,
        Phenotypes,
        Pretrained,
        Question,
        ResNet12,
        Slide,
        Tabular,
        Text,
        Triplanar,
        Waveforms,
        WithTable,
    )
    from metamed.encoders.pictures.pooling import PoolingConfig
    from metamed.evaluation.evaluate import evaluate
    from metamed.evaluation.report.report import Report
    from metamed.evaluation.suite import run_suite
    from metamed.interop.learn2learn import as_batches
    from metamed.interop.sklearn import FewShotClassifier
    from metamed.learners import (
        ANIL,
        FEAT,
        FOMAML,
        FRN,
        MAML,
        MANN,
        PMF,
        TIM,
        Differential,
        FineTune,
        GeneratedExamples,
        HyperNetwork,
        Learner,
        LocalPrototypes,
        Logistic,
        MatchingNet,
        MetaSGD,
        ProtoNet,
        RelationNet,
        Reptile,
        Ridge,
        State,
        Transformer,
    )
    from metamed.learners.traits import Traits
    from metamed.loading import load
    from metamed.pretraining.episodes import ClusterEpisodes, ViewEpisodes
    from metamed.pretraining.pretrain import pretrain
    from metamed.training.callbacks import Callback, EarlyStopping, TensorBoard, TrainingState
    from metamed.training.train import train
    from tasksets.catalog import CATALOG
    from tasksets.cohort import Cohort
    from tasksets.common.errors import InputError
    from tasksets.episode import Episode, Samples
    from tasksets.inputs.base import SCHEMAS, Draft, Schema, Source
    from tasksets.labels.raters import combine_labels
    from tasksets.samplers.classes import ClassEpisodes
    from tasksets.samplers.organs import OrganEpisodes
    from tasksets.samplers.patients import PatientEpisodes
    from tasksets.samplers.samples import SampleEpisodes
    from tasksets.samplers.saved import read_episodes
    from tasksets.samplers.sites import SiteEpisodes
    from tasksets.samplers.superpixels import SuperpixelEpisodes
    from tasksets.scans.decode import Volume, read_image, read_volume
    from tasksets.scans.signals import Signal, read_signal
    from tasksets.synthetic import synthetic_lesions

_HOMES = {
    "metamed.adaptation.predictor": "Predictor",
    "metamed.adaptation.predictors": "ClassPredictor FindingPredictor MaskPredictor NumberPredictor",
    "metamed.encoders.pictures.pooling": "PoolingConfig",
    "metamed.adaptation.search": "search",
    "metamed.analysis.attribution": "Explanation",
    "metamed.analysis.drift": "Drift",
    "metamed.adaptation.suggest": "suggest",
    "metamed.adaptation.adapt": "adapt",
    "metamed.encoders": "Bag Conv4 Dense Embeddings Encoder Network Phenotypes Pretrained Question ResNet12 Slide "
    "Tabular Text Triplanar Waveforms WithTable",
    "metamed.evaluation.report.report": "Report",
    "metamed.evaluation.evaluate": "evaluate",
    "metamed.evaluation.suite": "run_suite",
    "metamed.interop.learn2learn": "as_batches",
    "metamed.interop.sklearn": "FewShotClassifier",
    "metamed.learners": "ANIL FEAT FOMAML FRN MAML MANN PMF TIM Differential FineTune GeneratedExamples "
    "HyperNetwork Learner LocalPrototypes Logistic MatchingNet MetaSGD ProtoNet RelationNet Reptile Ridge State "
    "Transformer",
    "metamed.learners.traits": "Traits",
    "metamed.loading": "load",
    "metamed.core.mask_files": "write_mask",
    "metamed.pretraining.episodes": "ClusterEpisodes ViewEpisodes",
    "metamed.pretraining.pretrain": "pretrain",
    "metamed.core.registry": "ENCODERS LEARNERS register",
    "metamed.training.train": "train",
    "metamed.training.callbacks": "Callback EarlyStopping TensorBoard TrainingState",
    "tasksets.inputs.base": "SCHEMAS Draft Schema Source",
    "tasksets.catalog": "CATALOG",
    "tasksets.cohort": "Cohort",
    "tasksets.episode": "Episode Samples",
    "tasksets.common.errors": "InputError",
    "tasksets.labels.raters": "combine_labels",
    "tasksets.scans.decode": "Volume read_image read_volume",
    "tasksets.scans.signals": "Signal read_signal",
    "tasksets.samplers.classes": "ClassEpisodes",
    "tasksets.samplers.organs": "OrganEpisodes",
    "tasksets.samplers.patients": "PatientEpisodes",
    "tasksets.samplers.samples": "SampleEpisodes",
    "tasksets.samplers.saved": "read_episodes",
    "tasksets.samplers.sites": "SiteEpisodes",
    "tasksets.samplers.superpixels": "SuperpixelEpisodes",
    "tasksets.synthetic": "synthetic_lesions",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = sorted([*_HOME_OF, "nn", "testing"])


def __getattr__(name: str) -> Any:
    if name in ("nn", "testing"):
        return import_module(f"metamed.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'metamed' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
