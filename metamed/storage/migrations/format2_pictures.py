"""Format 3 has another pooling, tunes before the episodes, learns the stretch, and gives a network's map as tokens."""

import torch

from metamed.storage.migrations.values import Values

_READ_NO_TOKENS = """anil differential feat finetune fomaml generated hypernetwork local logistic maml mann
matching metasgd pmf protonet relation reptile ridge tim transformer""".split()  # noqa: SIM905


def migrate(values: Values) -> None:
    tree = values["tree"]
    part, prefix = tree["settings"]["encoder"], "learner.encoder."
    is_network = part.get("encoder") in ("conv4", "resnet12") or part.get("settings", {}).get("trainable") is True
    if is_network and tree["learner"].removesuffix("-0.1") not in _READ_NO_TOKENS:
        part["encoder"] += "-0.2-one-token"
    while "encoder" in part.get("settings", {}):
        if part["encoder"] == "with-table":
            name = f"{prefix}log_factors"
            values[name] = torch.zeros(1 + len(values[f"{prefix}table.log_weights"]))
            values["frozen"] = [name.removeprefix("learner.encoder.")]  # Or inner loops would adapt it.
        part, prefix = part["settings"]["encoder"], f"{prefix}inner."
    if part.get("settings", {}).get("trainable") is True:
        part["settings"]["mirror"] = False  # It had no effect there.
    if part.get("encoder") == "pretrained" and isinstance(part["settings"]["trainable"], str):
        part["encoder"] = _migrate_frozen(values, prefix, part["settings"]["trainable"])


def _migrate_frozen(values: Values, prefix: str, trainable: str) -> str:
    """Change the encoder's values, and return its name."""
    between = values[f"{prefix}whitening.between"]  # Its columns had the root of the stretch as their length.
    stretch = between[:, 0].square().sum() if between.numel() else between.new_zeros(())
    values |= {
        f"{prefix}whitening.stretch": stretch,
        f"{prefix}whitening.between": between / stretch.sqrt().clamp(1e-9),
    }
    if trainable != "pooling":
        return "pretrained-0.2-tail"
    if values.get(f"{prefix}pooling._extra_state"):
        return "pretrained-0.2"
    for name in [name for name in values if name.startswith(f"{prefix}pooling.")]:  # It was never trained.
        del values[name]
    return "pretrained"
