import warnings

from toys import blobs

import metamed as mm


class Silent(mm.ProtoNet):
    """A subclass inherits no promise."""


def test_a_file_is_private_unless_its_learner_declares_that_it_keeps_no_examples(tmp_path, monkeypatch):
    monkeypatch.setitem(mm.LEARNERS._classes, "silent about its state", Silent)
    private = set()
    for name in ("ridge", "protonet", "maml", "feat", "local", "matching", "silent about its state"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            mm.adapt(blobs(2, 2), name).save(tmp_path / name)
        if caught and not (tmp_path / name).stat().st_mode & 0o077:
            private.add(name)
    assert private == {"local", "matching", "silent about its state"}
