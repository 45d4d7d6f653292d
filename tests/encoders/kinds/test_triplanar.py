import nibabel
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from dicom_files import hounsfield, write_series

import metamed as mm
from metamed.encoders.pictures.slabs import MEASURES, slab_boxes


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return timm.models.VisionTransformer(32, 8, num_classes=0, embed_dim=16, depth=2, num_heads=1)


@pytest.fixture
def encoder(network):
    return mm.Triplanar(network, size=32)


def scans(count, seed=0):
    """Synthetic noise. Every second volume has a small bright spot; also where those are."""
    rng = np.random.default_rng(seed)
    volumes, places = rng.uniform(0.2, 0.4, (count, 16, 22, 22)), rng.integers(2, 12, (count, 3))
    for volume, (z, y, x) in zip(volumes[1::2], places[1::2], strict=True):
        volume[z : z + 3, y : y + 3, x : x + 3] = 1
    return mm.Cohort.from_arrays(volumes, np.resize(["clear", "spot"], count), kind="volume"), places + 1


def test_a_small_spot_is_found_and_shown(encoder):
    predictor, (cohort, places) = mm.adapt(scans(6)[0], encoder=encoder), scans(8, seed=1)
    assert predictor.predict(cohort.source.items) == cohort.table.label.tolist()
    heat = predictor.explain(cohort.take([1]))[0].heat
    assert heat.shape == (16, 22, 22) and heat[*places[1]] > np.quantile(heat, 0.9)
    with pytest.raises(mm.InputError, match="in a list"):
        predictor.predict(cohort.source.items[0])
    plain, with_grid = (predictor.explain(cohort.take([0]), grid=grid)[0].weights for grid in (None, 4))
    assert plain.equals(with_grid)
    with pytest.raises(mm.InputError, match="Input 0 is not a single picture"):
        predictor.regions(cohort, grid=4)


def test_every_voxel_is_in_one_slab_of_each_plane():
    volume = np.zeros((70, 9, 30))
    volume[2:, 4, 1:-3] = 1
    counts = np.zeros_like(volume)
    for box in slab_boxes(volume).values():
        counts[*(slice(*ends) for ends in box)] += 1
    assert (counts == 3 * volume).all()


def ball(path, spacing, radius):
    offsets = np.meshgrid(*(np.arange(-20, 20, step) for step in spacing), indexing="ij")
    inside = np.linalg.norm(offsets, axis=0) < radius
    nibabel.Nifti1Image(inside.astype("float32"), np.diag([*spacing, 1])).to_filename(path)
    return str(path)


def test_files_are_measured_in_millimetres_and_a_saved_model_reads_more(tmp_path, network, encoder):
    cases = [((1, 1, 1), 8), ((1, 1, 1), 16), ((0.5, 0.5, 2), 8), ((2, 2, 1), 16)]
    paths = [ball(tmp_path / f"{number}.nii", *case) for number, case in enumerate(cases)]
    sheet = pd.DataFrame({"path": paths, "label": ["small", "large"] * 2, "age": [50, 60, 70, 80]})
    cohort = mm.Cohort.read(sheet)
    mm.adapt(cohort.take([0, 1]), encoder=encoder).save(tmp_path / "p")
    predictor = mm.load(tmp_path / "p", model=network)
    assert predictor.predict(paths[2:]) == ["small", "large"]
    assert predictor.update(cohort.take([2])).shots == {"large": 1, "small": 2}
    encoder = predictor.learner.encoder
    areas = MEASURES.split(encoder.layout.split(encoder.prepare(cohort))["measures"])["area"].amax(dim=(2, 3))
    np.testing.assert_allclose(areas, np.pi * np.array([[8], [16], [8], [16]]).repeat(3, axis=1) ** 2, rtol=0.08)
    assert mm.Cohort.read(sheet, features=["age"]).schema.inner.kind == "volume"
    assert mm.Cohort.read(sheet, kind="picture").schema.default_encoder == "pretrained"


def test_series_and_archives_are_volumes_and_a_slice_is_not(tmp_path, encoder):
    for name in "ab":
        files = write_series(tmp_path / "ct" / name / "scan", hounsfield() + ord(name), PatientID=name)
    np.savez(tmp_path / "3d.npz", images=np.ones((2, 8, 8, 8), "uint8"), labels=[0, 1])
    sheet = pd.DataFrame({"path": ["a/scan", "b/scan"], "label": ["a", "b"]})
    series, archive = mm.Cohort.read(sheet, files=tmp_path / "ct"), mm.Cohort.read(tmp_path / "3d.npz")
    assert mm.Cohort.combine({"a": series, "b": archive}).schema.default_encoder == "volume"
    with pytest.raises(mm.InputError, match=f"{files[0].name}.* one picture"):
        mm.adapt(series, encoder=encoder).predict(files[0])


def test_episodes_teach_the_attention(encoder):
    learner = mm.train(scans(8)[0], encoder=encoder, steps=2, episodes={"shots": 2}, validate=False)
    inputs = learner.encoder.prepare(scans(4, seed=1)[0])
    assert learner.encoder.attention.abs().max() > 0
    torch.testing.assert_close(learner.encoder(inputs)[2:3], learner.encoder(inputs[2:3]), atol=1e-4, rtol=1e-4)
