"""An organ stays one organ from the sheet that a predictor was made of to the next."""

import numpy as np
import pandas as pd
import pytest
import SimpleITK

import metamed as mm

ORGANS = np.zeros((2, 32, 32), np.uint8)
ORGANS[:, 4:14, 4:14], ORGANS[:, 18:28, 18:28] = 1, 2


def outlined(folder, seed, numbers, names):
    scan = np.array([20, 200, 110])[ORGANS] + np.random.default_rng(seed).normal(0, 4, ORGANS.shape)
    mask = SimpleITK.GetImageFromArray(np.uint8([0, *numbers])[ORGANS])
    for place, (name, number) in enumerate(zip(names, numbers, strict=False)):
        mask.SetMetaData(f"Segment{place}_Name", name)
        mask.SetMetaData(f"Segment{place}_LabelValue", str(number))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(scan), folder / f"{seed}.nrrd")
    SimpleITK.WriteImage(mask, folder / f"{seed}.seg.nrrd")
    sheet = pd.DataFrame({"path": [f"{seed}.nrrd"], "mask": [f"{seed}.seg.nrrd"], "patient": [f"p{seed}"]})
    return mm.Cohort.read(sheet, files=folder)


@pytest.mark.slow
@pytest.mark.parametrize(("first", "later", "names"), [((1, 2), (2, 1), ["liver", "spleen"]), ((1, 0), (255, 0), [])])
def test_a_predictor_is_tested_and_updated_on_masks_that_are_numbered_otherwise(tmp_path, first, later, names):
    predictor = mm.adapt(outlined(tmp_path, 0, first, names), encoder=mm.Dense("test_vit", weights=False, size=32))
    predictor.save(tmp_path / "p.safetensors")
    other = outlined(tmp_path, 1, later, names)
    figures = mm.evaluate(other, mm.load(tmp_path / "p.safetensors")).to_frame()
    assert figures[figures.metric == "Dice"].value.min() > 80
    updated = predictor.update(other)
    assert updated.classes == predictor.classes
    assert np.mean(updated.predict(other)[0].slices() == np.array([0, *first])[ORGANS]) > 0.95
