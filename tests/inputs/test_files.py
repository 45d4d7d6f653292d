import csv
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK
from dicom_files import hounsfield, write, write_series
from numpy.testing import assert_allclose
from PIL import Image

from tasksets.common.errors import InputError
from tasksets.inputs.files import source as files
from tasksets.inputs.files.source import Files
from tasksets.reading.inputs import read_inputs
from tasksets.scans.decode import read_image, read_volume
from tasksets.scans.masks import fit_masks


def picture(path, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (9, 11), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def keys(*locations):
    return Files(locations).keys(np.arange(len(locations)))


def identities(*locations):
    return Files(locations).identities(np.arange(len(locations)))


def test_take_survives_pickling_and_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = [picture(f"{seed}.png", seed) for seed in range(3)]
    source = read_inputs([f"{seed}.png" for seed in range(3)]).source
    monkeypatch.chdir(tmp_path.parent)
    taken = pickle.loads(pickle.dumps(source.take(np.array([2, 0]))))  # As a DataLoader's worker gets it.
    assert taken.locations == [tmp_path / "2.png", tmp_path / "0.png"]
    assert_allclose(taken.frames(0), pixels[2][None, ..., None] / 255, atol=1e-6)


def test_keys_follow_the_bytes_and_read_them_once(tmp_path, monkeypatch):
    path = tmp_path / "a.bmp"
    picture(path)
    time.sleep(0.03)  # A file is not trusted to stay as it is within a tick of the clock.
    first, copy = keys(path, Path(shutil.copy(path, tmp_path / "b.bmp")))
    with monkeypatch.context() as patch:
        patch.delattr(Path, "open")
        assert keys(path) == [first] == [copy]
    picture(path, seed=1)
    os.utime(path, ns=(1, 1))
    assert keys(path) != [first]


def test_features_of_scans_are_cached_under_another_key_than_a_labelling_sheet_holds(tmp_path):
    """Some CT and NIfTI files decoded differently in an earlier release. Its sheets must still find their cases."""
    first, *_ = write_series(tmp_path / "ct", hounsfield())
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(hounsfield()), tmp_path / "ct.nii.gz")
    picture(tmp_path / "a.png")
    source, rows = Files([first, tmp_path / "ct", tmp_path / "ct.nii.gz", tmp_path / "a.png"]), np.arange(4)
    pairs = zip(source.keys(rows), source.sheet_keys(rows, pd.Series([None] * 4)), strict=True)
    assert [cached == listed for cached, listed in pairs] == [False, False, False, True]


def test_keys_cover_slices_and_detached_voxels(tmp_path):
    slices = write_series(tmp_path / "ct", hounsfield())
    whole, reverse, fewer = keys(tmp_path / "ct", tuple(slices[::-1]), tuple(slices[1:]))
    assert whole == reverse != fewer
    for suffix in ("mhd", "nhdr"):
        headers = [tmp_path / f"{suffix}{seed}" / f"a.{suffix}" for seed in range(2)]
        for seed, header in enumerate(headers):
            header.parent.mkdir()
            SimpleITK.WriteImage(SimpleITK.GetImageFromArray(hounsfield(seed=seed)), header)
        assert headers[0].read_bytes() == headers[1].read_bytes()
        assert len(set(keys(*headers))) == 2


def test_copies_share_an_identity_in_any_form(tmp_path):
    pixels = picture(tmp_path / "a.png")
    picture(tmp_path / "a.tif")
    Image.fromarray(pixels).convert("RGB").save(tmp_path / "rgb.bmp")
    twelve_bits = np.rint(pixels / 255 * 4095).astype(np.uint16)
    write(tmp_path / "1.dcm", twelve_bits, PatientID="one")
    write(tmp_path / "2.dcm", 4095 - twelve_bits, "MONOCHROME1", PatientID="two")
    copies = list(tmp_path.iterdir())
    pixels[0, 0] ^= 1
    Image.fromarray(pixels).save(tmp_path / "other.png")
    *same, other = identities(*copies, tmp_path / "other.png")
    assert len(set(same)) == 1 and other not in same


def test_bad_files_are_named_together_and_the_rest_is_kept(tmp_path, monkeypatch):
    picture(tmp_path / "good.png", seed=41)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:90])
    with pytest.raises(InputError, match=r"(?s)2 inputs.*cut\.png.*gone\.png"):
        identities(tmp_path / "cut.png", tmp_path / "good.png", tmp_path / "gone.png")
    with pytest.raises(InputError, match=r"(?s)2 inputs.*gone\.png.*lost\.png"):
        keys(tmp_path / "gone.png", tmp_path / "good.png", tmp_path / "lost.png")
    known = identities(tmp_path / "good.png")
    monkeypatch.setattr(files, "_identities", {})
    monkeypatch.delattr(files, "read_frames")
    assert identities(tmp_path / "good.png") == known


def test_threads_agree(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(100, 120)]
    for path in paths:
        picture(path, int(path.stem))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: identities(*paths), range(4)))
    assert found == [found[0]] * 4 and len(set(found[0])) == 20


@pytest.mark.slow
def test_heavy_libraries_wait_until_needed():
    code = "import sys, tasksets.inputs.files.source, tasksets.scans.pacs; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pydicom", "nibabel", "SimpleITK", "tifffile"} & set(loaded)


def cases(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_awkward_files_read_right(data):
    folder = data / "awkward"
    for case in cases(folder / "truth" / "expected.csv"):
        path, truth = folder / case["path"], np.load(folder / case["truth"])
        if case["kind"] == "image":
            got = read_image(path)
            assert got.shape == truth.shape and np.abs(got - truth).mean() < 0.05, path.name
        else:
            assert_allclose(read_volume(path).array, truth, atol=0.01, err_msg=path.name)


def test_awkward_files_are_refused_with_the_cause(data):
    readers = {
        "image": read_image,
        "series": read_volume,
        "mask": lambda mask: fit_masks([mask.with_name("image.nii.gz")], pd.Series([str(mask)]), []),
    }
    for case in cases(data / "awkward" / "refused" / "expected.csv"):
        if case["kind"] in readers:
            with pytest.raises(InputError, match=f"(?i){case['words']}"):
                readers[case["kind"]](data / "awkward" / case["path"])


@pytest.mark.parametrize("wait", [0, 0.03])
def test_a_file_replaced_by_one_of_the_same_size_and_time_has_a_new_key(tmp_path, wait):
    path, found = tmp_path / "a.bmp", set()
    for seed in range(3):
        picture(path, seed)
        os.utime(path, ns=(1, 1))
        time.sleep(wait)
        found |= {*keys(path)}
    assert len(found) == 3
