import io

import numpy as np
import pytest
import torch
from PIL import Image
from served import ward
from torch import nn
from toys import blobs, patches

import metamed as mm
from metamed.analysis.heat_maps import overlaid


def spotted(count, seed, frames=()):
    """Every second picture has a bright spot, in the second quarter from the top and the last from the left."""
    pictures = np.random.default_rng(seed).uniform(0, 0.3, (count, *frames, 16, 16)).astype("float32")
    pictures[::2, ..., 4:8, 12:] += 0.6
    return mm.Cohort.from_arrays(pictures[:, None], ["spot", "clear"] * (count // 2))


def of_pictures():
    return mm.adapt(spotted(8, 0), encoder=mm.Network(nn.Flatten(), channels=1, size=16)), spotted(8, 1)


def of_rows():
    return mm.adapt(mm.Cohort.read(ward(60))), mm.Cohort.read(ward(9, seed=1))


@pytest.mark.parametrize("task", [of_pictures, of_rows])
def test_removing_what_is_marked_lowers_the_score_more_than_removing_as_much_at_random(task):
    (predictor, cases), rng, falls = task(), np.random.default_rng(0), []
    for row, each in enumerate(predictor.explain(cases, grid=4 if task is of_pictures else None)):
        marked = each.weights.rank(ascending=False, method="first").to_numpy() <= len(each.weights) // 4
        removed = torch.tensor(np.array([marked & False, marked, *(rng.permutation(marked) for _ in range(20))]))
        scores = predictor.scorer(predictor.scorer.encoder.occlusion(cases.take([row]), 4).without(removed))
        leads = scores - scores.mean(dim=1, keepdim=True)
        whole, without, *random = leads[:, predictor.classes.index(each.label)].tolist()
        falls.append((whole - without, whole - np.mean(random)))
    assert all(marked > random for marked, random in falls) and np.mean(falls, axis=0) @ [1, -2] > 0


def test_a_columns_weight_is_the_fall_when_it_is_left_blank():
    predictor, row = of_rows()[0], ward(1, seed=3)
    (found,), (other,) = predictor.explain(row), predictor.explain(row, label="well")
    scores = [predictor.scores(each)[0] for each in (row, row.assign(fever=np.nan))]
    lead = [(each - each.mean())[0].item() for each in scores]
    assert found.label == "flu" and found.heat is None and found.strongest(1).index[0] == f"fever = {row.fever[0]:g}"
    assert found.weights.iloc[0] == pytest.approx(lead[0] - lead[1], abs=1e-5) and other.weights.iloc[0] < 0


def test_the_heat_map_lies_on_the_spot():
    predictor, cases = of_pictures()
    (found,) = predictor.explain(cases.take([0]), grid=4)
    assert found.strongest().empty and np.array_equal(found.heat[0] == found.heat.max(), found.picture[0, ..., 0] > 0.5)
    red, _, blue = np.asarray(overlaid(found)[1], int).transpose(2, 0, 1)
    assert [at // 128 for at in np.unravel_index((red - blue).argmax(), red.shape)] == [1, 3]
    in_a_notebook = np.asarray(Image.open(io.BytesIO(found._repr_png_())))
    assert np.array_equal(in_a_notebook, np.hstack([np.asarray(each) for each in overlaid(found)]))


def test_vectors_have_no_parts():
    with pytest.raises(mm.InputError, match="nearest"):
        mm.adapt(blobs(), encoder="embeddings").explain(blobs().take([0]))


def test_one_pass_through_the_tokens_finds_a_planted_lesion():
    pictures = np.random.default_rng(0).uniform(0, 0.3, (21, 32, 32, 3)).astype("float32")
    for number, (top, left) in zip(
        range(0, 21, 2), [*np.random.default_rng(1).integers(8, size=(10, 2)), (1, 6)], strict=True
    ):
        pictures[number, 4 * top : 4 * top + 4, 4 * left : 4 * left + 4, 0] = 1
    network, passes = patches(), []
    network.register_forward_hook(lambda module, inputs, output: passes.append(len(output)))
    examples = mm.Cohort.from_arrays(pictures[:20], ["lesion", "clear"] * 10)
    predictor = mm.adapt(examples, encoder=mm.Pretrained(network, size=32))
    predictor.predict_proba(pictures[20:])
    passes.clear()
    (found,) = predictor.explain(pictures[20:])
    assert (found.label, found.weights.idxmax(), len(found.weights)) == ("lesion", "row 2, column 7", 64)
    assert passes == [1]
