import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import metamed as mm
from metamed.analysis.segmentation.shapes import Shape
from metamed.encoders.pictures.dense import _resolution
from metamed.evaluation.tasks.overlap import dice
from tasksets.samplers.organs import thinnest_organ


def egg(centre, radii, shape=(16, 48, 40)):
    return np.linalg.norm((np.indices(shape).T - centre) / radii, axis=-1).T < 1


@pytest.mark.parametrize("scale", [1, 1.18])
def test_a_shape_is_registered_to_an_organ_that_has_moved_and_grown(scale):
    radii = np.array([4, 10, 6])
    shape = Shape.unpacked(Shape.of(egg((6, 14, 12), radii), np.zeros(3)).packed())
    moved = egg((9, 30, 26), scale * radii)
    assert dice(shape.on(moved.shape) > 0.5, egg((6, 14, 12), radii)) > 0.9
    fitted = shape.fitted_to(torch.tensor(moved).float())
    np.testing.assert_allclose(fitted.extent, scale * shape.extent, rtol=1e-5)
    np.testing.assert_allclose(fitted.centre * moved.shape - 0.5, (9, 30, 26), atol=1)


def test_a_shape_keeps_its_millimetres_and_a_scattered_organ_has_none():
    shape = Shape.of(organ := egg((8, 24, 20), (6, 16, 12)), np.full(3, 100.0))
    assert shape.within(np.array([100, 200, 200])).on(organ.shape).sum() == pytest.approx(organ.sum() / 4, rel=0.1)
    assert not Shape.of(egg((8, 9, 9), 4) | egg((8, 30, 30), 4), np.zeros(3)).map.any()


def test_thin_organs_get_finer_grids_as_far_as_the_slices_allow():
    assert _resolution((1, 300, 300), 0.2) == (224, 64)
    assert _resolution((10, 200, 200), 0.02) == (448, 128)
    assert _resolution((300, 512, 512), 0.005) == (224, 64)


def outlined(folder, masks, contrast):
    for number, mask in enumerate(masks):
        noise = np.random.default_rng(number).normal(0, 8, mask.shape)
        Image.fromarray((80 + contrast * mask + noise).astype("uint8")).save(folder / f"{number}.png")
        Image.fromarray(mask).save(folder / f"m{number}.png")
    names = [f"{number}.png" for number in range(len(masks))]
    return mm.Cohort.read(pd.DataFrame({"path": names, "mask": [f"m{name}" for name in names]}), files=folder)


def test_a_thin_ring_is_found_around_its_core_wherever_it_lies(tmp_path):
    distances = [np.hypot(*(np.indices((160, 160)).T - centre).T) for centre in [(40, 50), (110, 100)]]
    masks = [((each < 20) + 1 * (each < 22)).astype("uint8") for each in distances]
    cohort = outlined(tmp_path, masks, 70)
    assert thinnest_organ(cohort) * 160 == pytest.approx(2 * np.pi / 4, rel=0.1)
    (found,) = mm.adapt(cohort.take([0]), encoder=mm.Dense("test_vit", weights=False, size=32)).predict(
        cohort.take([1])
    )
    assert dice(found == 1, masks[1] == 1) > 0.7 and dice(found == 2, masks[1] == 2) > 0.9


def test_an_organ_that_only_its_place_shows_is_found(tmp_path):
    mask = egg((0, 12, 30), (1, 7, 7), (1, 48, 48))[0].astype("uint8")
    cohort = outlined(tmp_path, [mask] * 4, 0)
    predictor = mm.adapt(cohort.take(range(3)), encoder=mm.Dense("test_vit", weights=False, size=32))
    assert dice(predictor.predict(cohort.take([3]))[0] > 0, mask > 0) > 0.8
