"""What every encoder offers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from metamed.core.modules import Component, evaluating
from metamed.core.registry import ENCODERS
from metamed.encoders.occlusion import Occlusion
from metamed.nn.fitted import json_to_tensor, tensor_to_json
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View
from tasksets.fingerprints import Fingerprints
from tasksets.inputs.base import Schema, described
from tasksets.reading.inputs import read_inputs


class TokenReader(NamedTuple):
    """A `Pretrained` within an encoder, and the function from a cohort to the pictures that it gets of it."""

    encoder: Any
    pictures_of: Callable[[Cohort], Cohort]


class Encoder(Component):
    """Turns inputs into one vector each, in two halves.

    `prepare` runs before the learner: it loads and preprocesses each input, and applies any frozen backbone.
    `forward` is the rest, which holds all that is fitted, trained or adapted.

    Attributes:
        kinds: The kinds of input that it reads.
        schema: What it needs of new inputs, once it has seen a cohort.
        estimates: True if it has statistics to `fit`.
        keeps_inputs: True if `prepare` gives the pictures themselves, which no file may hold.
        fits_on_support: True if, untrained, it takes statistics from each support set.
        lr, inner_lr, steps: The outer and inner step sizes, and the training steps, that suit it.
        learner_lr: The outer step size of a learner's own layers on it, if not `lr`.
        ridge_penalty: The penalty that `Ridge` starts from, relative to the variance of its vectors.
        fingerprints: Digests of the data that it was trained on, which `evaluate` refuses.
    """

    registry = ENCODERS
    kinds: ClassVar[tuple[str, ...]] = ("picture", "array", "volume")
    schema: Schema | None = None
    estimates = False
    keeps_inputs = True
    lr, inner_lr, steps = 1e-3, 0.1, 1000
    learner_lr: float | None = None
    ridge_penalty = 0.5
    fingerprints = Fingerprints()

    @property
    def fits_on_support(self) -> bool:
        return False

    @property
    def batch_rows(self) -> int:
        """How many inputs to run at a time outside an episode."""
        return 1024 if self.estimates else 64

    @property
    def view_widths(self) -> tuple[int, ...] | None:
        """The widths of the two views of its vectors that co-training takes; None for their halves."""
        return None

    @property
    def groups(self) -> list[tuple[int, int]]:
        """If its vectors join features of different sorts: the width of each run of them, and its sort from 0."""
        return []

    @classmethod
    def for_cohort(cls, cohort: Cohort, **settings: Any) -> Self:
        """The encoder that this class's name stands for, given the data."""
        return cls(**settings)

    def setup(self, cohort: Cohort) -> None:
        """Choose sizes and vocabularies, and load pretrained weights. Labels take no part."""

    def setup_from_tensor(self, inputs: Tensor) -> "Encoder":
        """The encoder, ready to run, for a learner that is called on tensors before it has seen a cohort."""
        return self

    def prepare_tensor(self, inputs: Tensor) -> Tensor:
        """The inputs of a learner's call, as `forward` takes them."""
        return inputs

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        """Estimate statistics from prepared training rows and their class numbers."""

    def token_readers(self) -> list[TokenReader]:
        """Its parts that can learn a pooling of patch tokens."""
        return []

    @property
    def tuning(self) -> str | None:
        """How it asks for its network to be tuned before the episodes, if it does. See `tune=` of `train`."""
        return None

    def with_tuned_network(self, cohort: Cohort, tune: Callable[[Any, Cohort], "Encoder"]) -> "Encoder":
        """This encoder, in which `tune(pretrained, its pictures)` has taken the place of the pretrained part."""
        raise InputError(
            f'The encoder "{self.name}" cannot be tuned. Leave out tune=, or use the default encoder of pictures.'
        )

    def cross_fitted_parameters(self) -> list[nn.Parameter]:
        """Its parameters that are best learned on classes that its statistics were not fitted to. Some are frozen."""
        return []

    def feature_maps(self, sample: Cohort) -> list[Tensor] | None:
        """One picture's feature maps `[1, width, h, w]`, or None if its prepared form does not come from such maps."""
        return None

    def prepare_maps(self, maps: list[Tensor]) -> Tensor:
        """The prepared form of what `feature_maps` gave, with a gradient to it."""
        raise NotImplementedError

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        """With no training rows, estimate from the support set what cannot be done without.

        Returns the `earlier` support examples and these ones, prepared.
        """
        self.setup(support)
        return self.prepare(support) if earlier is None else self.join(earlier, self.prepare(support))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        """Refuse prepared inputs that are plainly not in the training data's units. A support set has `labels`."""

    def widen_ranges(self, inputs: Tensor) -> None:
        """Count inputs like these, a support set's, as being in the right units from now on."""

    def note_examples(self, inputs: Tensor, labels: Tensor) -> None:
        """Learn what `doubts` needs from a whole support set's prepared inputs and class numbers. No vector changes."""

    def doubts(self, cohort: Cohort) -> list[str]:
        """For each input, why its answer is not to be trusted, such as strange values or too few; else ""."""
        return [""] * len(cohort)

    def expected(self) -> dict[str, dict[str, Any]]:
        """What a form can suggest for each field, such as its `choices`. By default what the encoders within it do."""
        inner = (child.expected() for child in self.children() if isinstance(child, Encoder))
        return {name: hints for each in inner for name, hints in each.items()}

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """The cohort's inputs as `forward` takes them, `[n, ...]`, on the CPU."""
        raise InputError(
            f"{type(self).__name__} has no method prepare(cohort, views=None), which loads the inputs as one tensor. "
            "Write it, or derive the class from nn.Module, whose inputs are loaded for it."
        )

    def preload(self, cohort: Cohort) -> None:
        """Do now whatever `prepare` would cache for the whole cohort, and name all bad inputs at once."""

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        """Two batches of prepared inputs as one."""
        return torch.cat([first, second])

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        """Vectors `[n, d]` whose distances tell an input of another sort altogether from an ordinary one."""
        return self(inputs)

    def tokens(self, inputs: Tensor) -> Tensor:
        """Vectors of places within each input, `[n, places, d]`. By default its one vector."""
        return self(inputs)[:, None]

    @property
    def baseline_name(self) -> str:
        """What a report calls the `baseline_vectors`."""
        return "raw inputs" if self.keeps_inputs else "frozen features"

    def baseline_vectors(self, inputs: Tensor) -> Tensor:
        """Vectors `[n, d]` with nothing meta-learned, for the baselines of `evaluate`."""
        return self.plain_vectors(inputs)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The parts of a cohort's one input, for `explain`. A picture is cut into `grid` of them a side."""
        raise InputError(f'The encoder "{self.name}" cannot cut its inputs into parts. Use nearest to explain them.')

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], Sequence[Any]]:
        """Batches of all bags' instances, each prepared as a bag; and for each bag their number, or their places."""
        raise InputError("Instance scores are for predictors of bags. Read the examples with bag=.")

    def schema_for(self, cohort: Cohort) -> Schema:
        """The schema that it has, if the cohort is of that kind; or else the cohort's."""
        return self.schema if self.schema and _kinds(self.schema) == _kinds(cohort.schema) else cohort.schema

    def read(self, x: Any, **options: Any) -> Cohort:
        """Paths, arrays, a DataFrame or a Cohort, as inputs for this encoder. `options` are those of `Cohort.read`."""
        if self.schema is None and not isinstance(x, Cohort):
            raise InputError("The encoder has not seen any data, so it cannot tell what these are. Give a Cohort.")
        cohort = read_inputs(x, self.schema, **options)
        self._check(self.schema.encoded_kind(cohort.source) if self.schema else cohort.encoded_kind)
        return cohort

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.schema:
            destination[prefix + "schema"] = json_to_tensor(self.schema.to_json())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if prefix + "schema" in state:
            self.schema = Schema.from_json(tensor_to_json(state.pop(prefix + "schema")))
        super()._load_from_state_dict(state, prefix, *rest)

    def check_kind(self, cohort: Cohort) -> None:
        self._check(cohort.encoded_kind)

    def _check(self, kind: str) -> None:
        if kind not in self.kinds:
            raise InputError(
                f'The encoder "{self.name}" reads {" or ".join(map(described, self.kinds))}, and these inputs '
                f"are {described(kind)}. Give it such inputs, or choose another encoder."
            )


def vector_width(encoder: nn.Module, inputs: Tensor) -> int:
    """The length of the vectors that an encoder makes of a few prepared inputs. It must make one of each."""
    try:
        with evaluating(encoder):
            vectors = encoder(inputs)
    except RuntimeError as error:
        raise InputError(
            f"The encoder fails on inputs of the shape {tuple(inputs.shape[1:])}: {error}. "
            "Change the encoder, or the inputs' shape."
        ) from error
    if not isinstance(vectors, Tensor) or vectors.shape[:-1] != (len(inputs),):
        raise InputError("The encoder must give one vector per input, [n, d]. End it with nn.Flatten() or a pooling.")
    return vectors.shape[1]


def _kinds(schema: Schema) -> list[type[Schema]]:
    return [type(schema), *(_kinds(schema.inner) if schema.inner else ())]
