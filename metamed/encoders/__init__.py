"""Encoders, one file per kind of input. Importing this registers them."""

from metamed.encoders.base import Encoder
from metamed.encoders.embeddings import Embeddings
from metamed.encoders.nested.bags import Bag
from metamed.encoders.nested.questions import Question
from metamed.encoders.nested.slides import Slide
from metamed.encoders.nested.with_table import WithTable
from metamed.encoders.phenotypes import Phenotypes
from metamed.encoders.pictures.convnets import Conv4, ResNet12
from metamed.encoders.pictures.dense import Dense
from metamed.encoders.pictures.network import Network
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.encoders.pictures.self_supervised import SelfSupervised
from metamed.encoders.pictures.triplanar import Triplanar
from metamed.encoders.pictures.tuned import Tuned
from metamed.encoders.pictures.whole import WholeNetwork
from metamed.encoders.sequences.notes import Text
from metamed.encoders.sequences.signals import Waveforms
from metamed.encoders.tabular import Tabular

__all__ = [
    "Bag",
    "Conv4",
    "Dense",
    "Embeddings",
    "Encoder",
    "Network",
    "Phenotypes",
    "Pretrained",
    "Question",
    "ResNet12",
    "SelfSupervised",
    "Slide",
    "Tabular",
    "Text",
    "Triplanar",
    "Tuned",
    "Waveforms",
    "WholeNetwork",
    "WithTable",
]
