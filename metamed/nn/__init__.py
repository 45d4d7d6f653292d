"""Plain modules and functions on tensors, each usable alone in a loop of your own."""

from metamed.nn.functional import attend_to_classes, class_means, cosines, ridge, squared_distances
from metamed.nn.pooling import CovariancePooling
from metamed.nn.whitening import Whitening

__all__ = [
    "CovariancePooling",
    "Whitening",
    "attend_to_classes",
    "class_means",
    "cosines",
    "ridge",
    "squared_distances",
]
