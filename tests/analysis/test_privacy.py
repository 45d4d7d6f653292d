from toys import GENERAL_LEARNERS, blobs

import metamed as mm
from metamed.analysis.privacy import reasons_for_privacy


def test_only_learners_that_keep_examples_are_private():
    learners = {name: name for name in GENERAL_LEARNERS} | {"two parts": mm.LocalPrototypes(parts=2)}
    predictors = {name: mm.adapt(blobs(2, 2), learner) for name, learner in learners.items()}
    private = {name for name, each in predictors.items() if reasons_for_privacy(each.scorer, each.support)}
    assert {"two parts", "local", "matching"} <= private and not {"ridge", "protonet", "maml", "feat"} & private
