"""Names for learners and encoders. A model file can ask for nothing but what is registered."""

from tasksets.common.registry import Registry, register

LEARNERS, ENCODERS = Registry("learner", "metamed.learners"), Registry("encoder", "metamed.encoders")

__all__ = ["ENCODERS", "LEARNERS", "Registry", "register"]
