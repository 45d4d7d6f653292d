import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.registry import register
from metamed.learners.base import State
from metamed.learners.blackbox.base import WIDTH, InContext, firmness, shares, stacked
from metamed.learners.traits import Traits
from metamed.nn.functional import unit
from metamed.nn.layers import learned_log

_BLOCKS = 16


@register("relation")
class RelationNet(InContext):
    """A small network scores how a query relates to each class's pooled examples (Sung et al., 2018).

    As the paper's slides over the positions of two maps, this one goes over blocks of two vectors. It sees their
    product and lengths there, and how the classes differ there. Departures: it pools by the mean, so that shots may be
    unequal, and is trained by cross-entropy.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, builds_early=True)

    def build(self, width: int) -> None:
        self.compare, self.to_score = nn.Linear(7, WIDTH), nn.Linear(WIDTH, 1, bias=False)
        self.log_scale = learned_log(10.0)
        with torch.no_grad():  # At first two units pass the product on, one for each sign, and the others are unheard.
            self.compare.weight[:2], self.compare.bias[:2], self.to_score.weight[:] = 0, 0, 0
            self.compare.weight[:2, 0], self.to_score.weight[0, :2] = torch.tensor([[4, -4], [0.25, -0.25]])

    def read(self, examples: Tensor, y: Tensor) -> State:
        return {"classes": shares(y).mT @ examples, "shots": y.sum(dim=-2), "scale": self.log_scale.exp() * firmness(y)}

    def answer(self, state: State, queries: Tensor) -> Tensor:
        queries, classes = _blocks(queries), _blocks(unit(state["classes"]))
        products, lengths = queries @ classes.mT, classes.square().sum(dim=-1)[..., None, :]
        apart = (classes - classes.mean(dim=-2, keepdim=True)).square().sum(dim=-1)[..., None, :]
        own = queries.square().sum(dim=-1, keepdim=True)
        tight, noise = (
            each[..., None, None, :] for each in (state["classes"].square().sum(dim=-1), 1 / state["shots"])
        )
        pairs = stacked(products, products.mean(dim=-1, keepdim=True), lengths - 1, own - 1, apart, tight, noise)
        return state["scale"] * self.to_score(functional.gelu(self.compare(pairs)))[..., 0].mean(dim=-3)


def _blocks(vectors: Tensor) -> Tensor:
    """Unit vectors `[..., n, d]` as `[..., blocks, n, d / blocks]`, scaled to a mean square length of 1."""
    count = min(_BLOCKS, vectors.shape[-1])
    return (
        functional.pad(vectors, (0, -vectors.shape[-1] % count)).unflatten(-1, (count, -1)).movedim(-2, -3) * count**0.5
    )
