"""Model files: the format, its migrations, and the companion file that holds what is a patient's."""

from metamed.storage.file import FORMAT, Stored, kind_of, prefixed, read, under, write
from metamed.storage.migrations.values import Values
from metamed.storage.states import state_dict_of, values_of
from metamed.storage.trees import construct, describe

__all__ = [
    "FORMAT",
    "Stored",
    "Values",
    "construct",
    "describe",
    "kind_of",
    "prefixed",
    "read",
    "state_dict_of",
    "under",
    "values_of",
    "write",
]
