"""The learners that files of format 1 name, as they were. Each is a cosine beside a small correction."""

import torch
from torch import Tensor, nn
from torch.nn import Linear, functional

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import attend_to_classes, class_means, cosines, unit
from metamed.nn.layers import HIDDEN, Cell
from tasksets.episode import Samples

_HEADS = 4


class _Retired(Learner):
    """Its weights always come from a file, so those that `build` starts with do not matter."""

    retired = True
    lr = 1e-3


@register("mann-0.1")
class EarlierMANN(_Retired):
    traits = Traits(reads_vectors=True, deterministic=True)
    most_examples = 250

    def build(self, width: int) -> None:
        self.controller = Cell(width)
        self.feedback = Linear(HIDDEN, 4 * HIDDEN, bias=False)
        self.to_key = Linear(HIDDEN, width)
        self.to_gate = Linear(HIDDEN, 1)
        self.to_sharpness = Linear(HIDDEN, 1)

    def adapt(self, support: Samples) -> State:
        features = self.encoder(support.inputs)
        y = support.y
        same_class = y @ y.T
        unused = torch.eye(len(y)).to(y)
        # The memory is kept as `mixture @ keys`, so that a write costs no more for wide features.
        mixture = torch.zeros_like(unused)
        keys = []
        notes = []
        read = features.new_zeros(HIDDEN)
        state = None
        for step, projected in enumerate(self.controller.project(features)):
            state = self.controller.step(projected + self.feedback(read), state)
            keys.append(unit(features[step] + self.to_key(state[0])))
            notes.append(state[0])
            written = mixture[:, : step + 1]
            matches = written @ (torch.stack(keys) @ keys[-1]) / written.sum(dim=1).clamp(min=1e-6)
            reading = (self._sharpness(state[0]) * matches).softmax(dim=0)
            read = reading @ written @ torch.stack(notes)
            # Only slots of the example's own class are refreshed, so that every slot keeps one label.
            gate = self.to_gate(state[0]).sigmoid()
            weights = gate * reading * same_class[step] * written.any(dim=1) + (1 - gate) * unused[step]
            mixture = mixture + torch.outer(weights, unused[step])
        assert state is not None
        return {"memory": mixture @ torch.stack(keys), "y": y, "hidden": state[0], "cell": state[1], "read": read}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        projected = self.controller.project(features) + self.feedback(state["read"])
        hidden, _ = self.controller.step(projected, (state["hidden"], state["cell"]))
        matches = cosines(features + self.to_key(hidden), state["memory"])
        return attend_to_classes(self._sharpness(hidden) * matches, state["y"])

    def _sharpness(self, hidden: Tensor) -> Tensor:
        return 20 * self.to_sharpness(hidden).sigmoid()


@register("transformer-0.1")
class EarlierTransformer(_Retired):
    traits = Traits(reads_vectors=True, deterministic=True)
    most_examples = 1000

    def __init__(self, encoder: EncoderLike = None, *, depth: int = 2) -> None:
        super().__init__(encoder)
        self.depth = depth

    def build(self, width: int) -> None:
        self.to_token = Linear(width, HIDDEN)
        self.to_features = Linear(HIDDEN, width)
        self.blocks = nn.ModuleList(_RetiredBlock() for _ in range(self.depth))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def adapt(self, support: Samples) -> State:
        features = self.encoder(support.inputs)
        state = {"y": support.y}
        tokens = self.to_token(features)
        for depth, block in enumerate(self.blocks):
            state[f"tokens.{depth}"] = tokens
            tokens = block(tokens, tokens, support.y @ support.y.T)
        return state | {"examples": features + self.to_features(tokens)}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        tokens = self.to_token(features)
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens, state[f"tokens.{depth}"], None)
        similarities = cosines(features + self.to_features(tokens), state["examples"])
        return attend_to_classes(self.log_scale.exp() * similarities, state["y"])


class _RetiredBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(HIDDEN)
        self.same_class = nn.Parameter(torch.zeros(_HEADS))
        self.query, self.key, self.value, self.out = (Linear(HIDDEN, HIDDEN) for _ in range(4))
        self.mix = nn.Sequential(
            nn.LayerNorm(HIDDEN), Linear(HIDDEN, 2 * HIDDEN), nn.GELU(), Linear(2 * HIDDEN, HIDDEN)
        )

    def forward(self, tokens: Tensor, examples: Tensor, same_class: Tensor | None) -> Tensor:
        """`tokens [m, HIDDEN]` attend to `examples [n, HIDDEN]`."""
        q, k, v = (
            layer(self.norm(x)).unflatten(1, (_HEADS, -1)).transpose(0, 1)
            for layer, x in [(self.query, tokens), (self.key, examples), (self.value, examples)]
        )
        bias = None if same_class is None else self.same_class[:, None, None] * same_class
        attended = functional.scaled_dot_product_attention(q, k, v, bias)
        tokens = tokens + self.out(attended.transpose(0, 1).flatten(1))
        return tokens + self.mix(tokens)


@register("hypernetwork-0.1")
class EarlierHyperNetwork(_Retired):
    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True)

    def build(self, width: int) -> None:
        self.summarise = nn.Sequential(Linear(width, HIDDEN), nn.ELU(), Linear(HIDDEN, HIDDEN), nn.ELU())
        self.to_modulation = Linear(HIDDEN, 2 * width)
        self.to_classifier = nn.Sequential(Linear(2 * HIDDEN, HIDDEN), nn.ELU(), Linear(HIDDEN, width + 1))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def adapt(self, support: Samples) -> State:
        features = self.encoder(support.inputs)
        classes = class_means(self.summarise(features), support.y)
        task = classes.mean(dim=0)
        gain, shift = self.to_modulation(task).chunk(2)
        written = self.to_classifier(torch.cat([classes, task.expand_as(classes)], dim=1))
        weight = class_means(features * (1 + gain) + shift, support.y) + written[:, :-1]
        return {"gain": gain, "shift": shift, "weight": unit(weight), "bias": written[:, -1]}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = unit(self.encoder(inputs) * (1 + state["gain"]) + state["shift"])
        return self.log_scale.exp() * features @ state["weight"].T + state["bias"]


@register("relation-0.1")
class EarlierRelationNet(_Retired):
    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True)

    def build(self, width: int) -> None:
        self.project = Linear(width, HIDDEN)
        self.relate = nn.Sequential(Linear(2 * HIDDEN, HIDDEN), nn.ReLU(), Linear(HIDDEN, 1))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def adapt(self, support: Samples) -> State:
        return {"classes": class_means(self.encoder(support.inputs), support.y)}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        queries = self.project(features)[:, None]
        classes = self.project(state["classes"])[None]
        pairs = torch.cat([queries * classes, (queries - classes).square()], dim=2)
        return self.log_scale.exp() * cosines(features, state["classes"]) + self.relate(pairs)[..., 0]
