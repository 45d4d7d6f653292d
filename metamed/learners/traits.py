"""What a learner declares about itself."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a learner's author promises. The defaults promise nothing, and a subclass inherits no promise.

    Attributes:
        keeps_examples: Its state may hold single examples, so a predictor's file is readable by its owner alone.
        reads_vectors: It uses its inputs only by calling `self.encoder(inputs)`. Many episodes can then share one
            embedding of each input.
        deterministic: `adapt` and `score` draw nothing from the global random generators, so these need no seeding.
        stackable: `loss` is a pure function of the weights and the episode's tensors. Several episodes can then run
            at once, under `torch.vmap` or on threads.
        builds_early: `build` works with any width. Around a torch module it is then called at once, so an optimiser
            that is made before the learner's first call has all of its parameters.
    """

    keeps_examples: bool = True
    reads_vectors: bool = False
    deterministic: bool = False
    stackable: bool = False
    builds_early: bool = False
