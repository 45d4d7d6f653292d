"""From format 2, which release 0.2.0 wrote, to format 3."""

import torch

from metamed.storage.migrations import format2_pictures
from metamed.storage.migrations.values import Values, rename

_OF_MASKS = ("calibration.shapes", "calibration.plan")
_OF_SCORES = ("calibration.shift", "calibration.smoothing", "calibration.conformity", "calibration.weights")
# By the type of label, how the names of the values that were stored and never used start.
_UNUSED = {
    "class": _OF_MASKS,
    "multilabel": (*_OF_MASKS, "open_set."),
    "number": (*_OF_MASKS, "open_set.", "cases"),
    "mask": (*_OF_SCORES, "open_set.", "cases", "drift."),
}


def migrate(kind: str, values: Values) -> None:
    if kind == "encoder":
        return
    values["learner.record._extra_state"]["equalise"] = False
    # Format 3 uses the field's words.
    rename(values["learner.record._extra_state"], {"trust": "site_settings", "taught": "outputs"})
    for name in "learner.prior._extra_state", "learner.novelty._extra_state":
        rename(values[name], {"spread": "variance", "one patient": "one_patient"})
    metadata = values.get("learner.encoder._extra_state", {})
    if metadata.keys() & {"places", "column"}:  # Of terms or bags, whose schema now has the column and the kind.
        rename(metadata, {"places": "indices"})
        for key in "column", "kind":
            metadata.pop(key, None)
    if kind == "predictor":
        _migrate_predictor(values)
    if values["learner.target._extra_state"].get("as given"):
        values |= {"target": "answer", "learner.target._extra_state": {}}
    format2_pictures.migrate(values)


def _migrate_predictor(values: Values) -> None:
    """Format 3 has a predictor for each type of label, which stores only what applies to it."""
    rename(values, {"state.trust": "state.settings", "drift.spreads": "drift.variances"})
    for name in list(values):
        if name.startswith(_UNUSED[values["target"]]):
            del values[name]
    tested = values.pop("calibration.tested", torch.zeros(()))
    if "calibration.weights" in values:  # All tested classes shared one threshold, as classes of one size do.
        values["calibration.sizes"] = torch.ones_like(values["calibration.weights"])
        values["calibration.class_sizes"] = tested.long()
    if not values.get("calibration.plan"):
        values.pop("calibration.plan", None)
