"""What unlabelled inputs add to a support set of new classes.

All of it works on the encoder's vectors, and ends in softly labelled rows. So any learner can use the result, and
adapts only once.
"""

from metamed.scorers.pool.labelling import METHODS, with_pool
from metamed.scorers.pool.positives import with_negatives

__all__ = ["METHODS", "with_negatives", "with_pool"]
