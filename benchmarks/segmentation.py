"""Organs and cells from a few outlined examples, with no training, beside copying the example's mask."""

import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from common import arguments, figure, print_header, print_row, with_interval
from scipy import ndimage

import metamed as mm

SHOTS = {"chaos-t2-seg": (1,), "hippocampus-nifti": (1, 3), "wbc-4sites": (1,), "rings": (1,), "lines": (1,)}


def rings(rng):
    """Like a heart: a thin dark wall around a pool, and a second pool beside it, at any place and of any size."""
    z, y, x = np.indices((3, 160, 160)) - rng.uniform([0, 55, 55], [1, 105, 105]).reshape(3, 1, 1, 1)
    radius = rng.uniform(12, 19) - 2 * z
    apart = np.hypot(y, x) - radius
    mask = np.select([apart < 0, apart < 4, np.hypot(y / 1.3, x + radius) < 1.2 * radius], [3, 2, 1])
    return np.array([0, 0.6, 0.2, 0.7])[mask], mask


def lines(rng):
    """Like vessels: curves two or three pixels wide."""
    field = ndimage.gaussian_filter(rng.normal(size=(2, 200, 200)), (0, 14, 14))
    mask = abs(field) < 1.3 * np.hypot(*np.gradient(field, axis=(1, 2)))
    return np.full(mask.shape, 0.8), mask.astype(int)


def synthetic(draw, data, folder):
    """Six volumes, each drawn over slices of another patient's real MR."""
    scans, rows = mm.Cohort.read(data / "chaos-t2-seg/manifest.csv").source, []
    for number in range(6):
        drawn, mask = draw(rng := np.random.default_rng(number))
        behind = scans.frames(number)[15 : 15 + len(mask), 24:104, 24:104, 0]
        scan = np.where(mask, drawn * rng.uniform(0.8, 1.2), ndimage.zoom(behind, np.divide(mask.shape, behind.shape)))
        scan = ndimage.gaussian_filter(scan, (0, 0.8, 0.8)) + rng.normal(0, 0.03, mask.shape)
        rows.append([str(folder / f"{kind}{number}.nii") for kind in ("scan", "mask")])
        for array, file in zip((scan, mask), rows[-1], strict=True):
            nibabel.Nifti1Image(array.T.astype("float32"), np.diag([1, 1, 8, 1])).to_filename(file)
    return pd.DataFrame(rows, columns=["path", "mask"])


if __name__ == "__main__":
    data, names = arguments(__doc__, SHOTS)
    print_header("Set", "Shots", "Dice", "Dice of copying the mask", "Surface distance", "Of copying the mask")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            draw = {"rings": rings, "lines": lines}.get(name)
            sheet = synthetic(draw, data, Path(folder)) if draw else data / name / "manifest.csv"
            cohort = mm.Cohort.read(sheet, label_type="mask", patient="each-row").labelled()
            report = mm.evaluate(cohort, shots=SHOTS[name], queries=2, count=4 if draw else 6)
        for shots in SHOTS[name]:
            dice, distance = (
                [figure(report, method, shots, metric) for method in ("ridge", "copying the mask")]
                for metric in ("Dice", "surface distance")
            )
            print_row(name, shots, with_interval(dice[0]), dice[1].value, *(each.value for each in distance))
