"""Encoders, one file per kind of input. Importing this registers them."""

from metamed.encoders.bags import Bag
from metamed.encoders.base import Encoder
from metamed.encoders.convnets import Conv4, ResNet12
from metamed.encoders.dense import Dense
from metamed.encoders.embeddings import Embeddings
from metamed.encoders.network import Network
from metamed.encoders.phenotypes import Phenotypes
from metamed.encoders.pretrained import Pretrained
from metamed.encoders.questions import Question
from metamed.encoders.selftaught import SelfTaught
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
    "SelfTaught",
    "Tabular",
]
