"""Encoders, one file per kind of input. Importing this registers them."""

from metamed.encoders.base import Encoder
from metamed.encoders.convnets import Conv4, ResNet12
from metamed.encoders.embeddings import Embeddings
from metamed.encoders.network import Network
from metamed.encoders.phenotypes import Phenotypes
from metamed.encoders.pretrained import Pretrained
from metamed.encoders.selftaught import SelfTaught
from metamed.encoders.tabular import Tabular

__all__ = ["Conv4", "Embeddings", "Encoder", "Network", "Phenotypes", "Pretrained", "ResNet12", "SelfTaught", "Tabular"]
