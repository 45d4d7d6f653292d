import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from torch.nn import functional

import metamed as mm
from metamed.adaptation import presentation
from metamed.encoders.pictures.dense import _at
from metamed.evaluation.tasks.overlap import dice, surface_distances
from tasksets.scans.masks import read_mask

# Stored with its axes in another order than RAS+, and one of them flipped.
AFFINE = np.array([[0, -2.0, 0, 30], [1.5, 0, 0, -10], [0, 0, 4.0, 5], [0, 0, 0, 1]])


def encoder():
    return mm.Dense("test_vit", weights=False, size=32)


def phantom(seed):
    """A synthetic bright ball and a grey box, which move a little from one patient to the next."""
    rng = np.random.default_rng(seed)
    x, y, z = np.indices((24, 20, 8)) - rng.integers(-1, 2, (3, 1, 1, 1))
    mask = 2 * ((x - 7) ** 2 + (y - 7) ** 2 + 4 * (z - 4) ** 2 < 22) + 5 * (
        (abs(x - 18) < 4) & (abs(y - 13) < 4) & (abs(z - 3) < 3)
    )
    return (100 + 400 * (mask == 2) + 200 * (mask == 5) + rng.normal(0, 20, mask.shape)).astype("float32"), mask


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    for number in range(6):
        for name, array in zip(("scan", "mask"), phantom(number), strict=True):
            nibabel.Nifti1Image(array.astype("float32"), AFFINE).to_filename(folder / f"{name}{number}.nii.gz")
    rows = [(f"scan{number}.nii.gz", f"mask{number}.nii.gz", f"p{number}") for number in range(6)]
    pd.DataFrame(rows, columns=["path", "mask", "patient"]).to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


@pytest.fixture(scope="module")
def predictor(sheet):
    return mm.adapt(mm.Cohort.read(sheet).take([0]), encoder=encoder())


def overlap(volume, number):
    stored = np.asarray(volume.as_nifti().dataobj)
    return min(dice(stored == organ, phantom(number)[1] == organ) for organ in (2, 5))


def test_a_written_mask_lies_on_its_input(predictor, sheet, tmp_path):
    (volume,) = predictor.predict([sheet.with_name("scan1.nii.gz")])
    mm.write_mask(volume, tmp_path / "out.nii.gz")
    ours, scan = (SimpleITK.ReadImage(each) for each in (tmp_path / "out.nii.gz", sheet.with_name("scan1.nii.gz")))
    for what in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, what)(), getattr(scan, what)(), atol=1e-4)
    assert dice(SimpleITK.GetArrayFromImage(ours).T == 2, phantom(1)[1] == 2) > 0.8
    assert predictor.classes == ["0", "2", "5"] and overlap(volume, 1) > 0.8


def test_a_saved_predictor_holds_no_points_and_gives_the_same_masks(predictor, sheet, tmp_path):
    predictor.save(tmp_path / "p.safetensors")
    loaded, others = mm.load(tmp_path / "p.safetensors"), mm.Cohort.read(sheet).take([2, 3])
    assert loaded.support is None and b"mask0" not in (tmp_path / "p.safetensors").read_bytes()
    assert (loaded.predict(others.take([1]))[0].array == predictor.predict(others)[1].array).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["local", mm.MAML(inner_steps=2, test_steps=80), "logistic", "matching"])
def test_learners_train_on_organs(name, sheet):
    cohort = mm.Cohort.read(sheet)
    learner = mm.train(
        cohort.take(range(4)), name, encoder=encoder(), steps=2, episodes={"ways": 1, "locations": 20}, validate=False
    )
    # The soft scores of `local` count as those of a faint organ and are lifted, which thickens this box.
    assert overlap(mm.adapt(cohort.take([4]), learner).predict(cohort.take([5]))[0], 5) > 0.55


@pytest.mark.slow
def test_organs_from_training_need_no_example(sheet):
    cohort = mm.Cohort.read(sheet)
    learner = mm.train(cohort.take(range(5)), encoder=encoder(), steps=1, episodes={"locations": 20})
    assert overlap(mm.adapt(cohort.take([]), learner).predict(cohort.take([5]))[0], 5) > 0.8


def test_episodes_give_points_the_values_of_their_masks(sheet):
    cohort = mm.Cohort.read(sheet)
    for support, query in mm.OrganEpisodes(cohort, ways=1, count=5):
        assert not set(support.rows) & set(query.rows) and len(query.classes) == 2
        mask = read_mask(cohort.table.label[query.rows[0]])
        values = mask[*(query.cohort.source.points * mask.shape).astype(int).T]
        assert ((values == int(query.classes[1])) == query.y[:, 1].numpy()).all()


def test_superpixels_train_without_masks(sheet):
    cohort = mm.Cohort.read(sheet)
    episodes = mm.SuperpixelEpisodes(cohort.take(range(4)).without_labels(), locations=20)
    support, query = (side.cohort.source.points[:, 0] for side in episodes[0])
    assert not set(support) & set(query)
    learner = mm.train(episodes, encoder=encoder(), steps=2, validate=False)
    assert not learner.known and overlap(mm.adapt(cohort.take([4]), learner).predict(cohort.take([5]))[0], 5) > 0.8
    with pytest.raises(mm.InputError, match="was trained on"):
        mm.evaluate(cohort, learner)


@pytest.mark.slow
def test_the_report_has_overlays_and_no_paths(sheet, tmp_path):
    report = mm.evaluate(mm.Cohort.read(sheet), mm.Ridge(encoder()), count=3, overlays=2)
    figure = report.to_frame().set_index(["learner", "metric", "of"]).value
    assert figure["ridge", "Dice", "2"] > 80 and figure["ridge", "gain", "copying the mask"] > 0
    for name, pictures in [("r.html", 2), ("r.json", 0)]:
        report.save(tmp_path / name)
        text = (tmp_path / name).read_text()
        assert text.count("image/png") == pictures and "nii" not in text.split("base64")[0]


def test_pictures_with_many_small_objects_keep_them(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(2):
        mask = np.zeros((72, 96), bool)
        for top, left, side in [(4 + 30 * number, 6, 30), (10, 50, 9), (50, 70 - 20 * number, 9)]:
            mask[top : top + side, left : left + side] = True
        Image.fromarray((60 + 120 * mask + rng.normal(0, 5, mask.shape)).astype("uint8")).save(
            tmp_path / f"{number}.png"
        )
        Image.fromarray(mask[..., None] * np.uint8([255, 0, 0])).save(tmp_path / f"m{number}.png")
    cohort = mm.Cohort.read(pd.DataFrame({"path": ["0.png", "1.png"], "mask": ["m0.png", "m1.png"]}), files=tmp_path)
    (found,) = mm.adapt(cohort.take([0]), encoder=encoder()).predict(cohort.take([1]))
    assert found[14, 54] == found[54, 54] == 0xFF0000 and dice(found > 0, mask) > 0.85
    mm.write_mask(found, tmp_path / "out.png")
    assert (read_mask(tmp_path / "out.png")[0] == found).all()


def test_blurred_masks_are_refused(tmp_path):
    Image.fromarray(np.arange(256, dtype="uint8").reshape(16, 16)).save(tmp_path / "soft.png")
    with pytest.raises(mm.InputError, match=r"soft.png.* 256 values"):
        read_mask(tmp_path / "soft.png")


@given(st.integers(0, 1000))
def test_surface_distance_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    regions, spacing = rng.random((2, 4, 5, 6)) < 0.7, rng.uniform(0.5, 3, 3)

    def surface(region):
        padded = np.pad(region, 1)
        inner = np.all([np.roll(padded, step, axis) for step in (-1, 1) for axis in range(3)], axis=0)
        return np.argwhere(padded & ~inner) * spacing

    apart = cdist(*map(surface, regions))
    assert np.concatenate(surface_distances(*regions, spacing)) == pytest.approx(np.r_[apart.min(1), apart.min(0)])


def test_points_are_interpolated_as_torch_does():
    torch.manual_seed(0)
    maps, points = torch.randn(3, 5, 7), torch.rand(50, 3)
    grid = (2 * points[:, [2, 1]] - 1)[None, None]
    expected = functional.grid_sample(maps[None], grid, padding_mode="border", align_corners=False)[0, :, 0].T
    torch.testing.assert_close(_at(maps, points), expected)


@pytest.mark.slow
def test_a_dicom_series_gets_a_mask_in_its_own_space(data, tmp_path):
    folder = data / "hippocampus-nifti"
    predictor = mm.adapt(mm.Cohort.read(folder / "manifest.csv").take([0]), encoder=encoder())
    mm.write_mask(predictor.predict([folder / "dicom-series"])[0], tmp_path / "out.nii")
    ours, series = mm.read_volume(tmp_path / "out.nii"), mm.read_volume(folder / "dicom-series")
    assert ours.array.shape == series.array.shape and np.allclose(ours.affine, series.affine, atol=1e-3)


def test_named_organs_get_a_size_only_where_they_are_found(sheet, tmp_path):
    examples, organs = mm.Cohort.read(sheet).take([0, 1]), {2: "ball", 5: "box"}
    mm.adapt(examples, encoder=encoder(), organs=organs).save(tmp_path / "p")
    stripes = 300 + 300 * np.sin(np.indices((24, 20, 8)).sum(axis=0), dtype="float32")
    nibabel.Nifti1Image(stripes, AFFINE).to_filename(other := tmp_path / "stripes.nii.gz")
    predictor = mm.load(tmp_path / "p")
    scans = predictor.read([sheet.with_name("scan2.nii.gz"), other])
    table = presentation.table(predictor, scans, presentation.Columns(folder=tmp_path))
    assert table.unusual.tolist() == predictor.unusual(scans).tolist() == [False, True]
    assert table["millilitres of ball"][0] == pytest.approx((phantom(2)[1] == 2).sum() * 0.012, rel=0.2)
    assert np.isnan(table["millilitres of ball"][1]) and '"ball"' in table.doubt[1]
