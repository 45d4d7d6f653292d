"""A module's state dict as the values of a file, in which metadata is JSON that anyone can read."""

from torch import Tensor, nn

from metamed.core.modules import Component
from metamed.nn.fitted import Fitted, json_to_tensor, tensor_to_json
from metamed.storage.migrations.values import Values


def values_of(module: nn.Module) -> Values:
    """The module's state dict, with its parts' metadata and schemas decoded from their tensors."""
    values = module.state_dict()
    for path, part in module.named_modules(remove_duplicate=False):
        for name, owner in ("_extra_state", Fitted), ("schema", Component):
            if isinstance(part, owner) and (key := f"{path}.{name}".lstrip(".")) in values:
                values[key] = tensor_to_json(values[key])
    return values


def state_dict_of(values: Values) -> dict[str, Tensor]:
    """The reverse of `values_of`."""
    return {key: value if isinstance(value, Tensor) else json_to_tensor(value) for key, value in values.items()}
