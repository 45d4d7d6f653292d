"""A learner as the values of a model file, and back."""

from typing import Any

from metamed import storage
from metamed.core.registry import LEARNERS
from metamed.nn.frozen import outside_frozen
from metamed.targets import TARGETS
from tasksets.common.errors import InputError


def stored_learner(learner: Any) -> dict[str, Any]:
    if LEARNERS.name_of(learner) is None:
        raise InputError(f'{type(learner).__name__} has no name to be saved under. Decorate it with @register("name").')
    if not learner.width:
        raise InputError("The learner has not seen any data, so there is nothing to save. Train it first.")
    tree = storage.describe(learner)
    tree["settings"]["encoder"] = storage.describe(learner.encoder)
    values = {"tree": tree, "width": learner.width, "target": learner.target.name}
    # What is frozen decides what an inner loop adapts. A backbone always is.
    own = {id(each) for part in outside_frozen(learner.encoder) for each in part.parameters(recurse=False)}
    named = learner.encoder.named_parameters()
    values["frozen"] = [name for name, each in named if id(each) in own and not each.requires_grad]
    return values | storage.prefixed("learner.", storage.values_of(learner))


def private_parts(learner: Any) -> list[str]:
    """Why a learner's own file holds a patient's data, if it does."""
    reasons = {
        "it knows a training class by one patient's vector": learner.prior.metadata.fewest_patients < 2,
        "it was trained on one patient, whose mean vector it holds": learner.novelty.metadata.one_patient,
    }
    return [reason for reason, holds in reasons.items() if holds]


def restored_learner(stored: storage.Stored, modules: dict[str, Any]) -> Any:
    """`modules` are those that no registry knows, by their keywords."""
    import metamed.storage.migrations.retired  # noqa: F401  It registers classes that derive from Learner.

    learner = storage.construct(stored.values["tree"], modules)
    precision = stored.values["learner.prior.weight"].dtype
    state = storage.state_dict_of(stored.under("learner."))
    # The encoder and the record come first, since the learner's layers are sized by them.
    learner.encoder.to(precision).load_state_dict(storage.under("encoder.", state))
    learner.record.load_state_dict(storage.under("record.", state))
    learner.target, learner.width = TARGETS[stored.values["target"]](), stored.values["width"]
    for name in stored.values.get("frozen", ()):
        learner.encoder.get_parameter(name).requires_grad_(False)
    learner.build(learner.width)
    learner.to(precision)
    own = {key: value for key, value in state.items() if not key.startswith("encoder.")}
    missing, unexpected = learner.load_state_dict(own, strict=False)
    if faults := [key for key in missing if not key.startswith("encoder.")] + unexpected:
        raise KeyError(", ".join(faults))
    return learner.eval()
