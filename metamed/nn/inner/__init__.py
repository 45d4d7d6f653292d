"""The inner loop of gradient-based meta-learning, for use with any torch module."""

from metamed.nn.inner.functional import call
from metamed.nn.inner.loop import Parameters, autograd, descend, trajectory
from metamed.nn.inner.stacking import is_stackable, stackable

__all__ = ["Parameters", "autograd", "call", "descend", "is_stackable", "stackable", "trajectory"]
