"""Outline two organs in a new volume, from one outlined volume. The scans are synthetic."""

import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

import metamed as mm

rng = np.random.default_rng(0)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for patient in range(4):
        x, y, z = np.indices((48, 48, 8)) - rng.integers(-2, 3, (3, 1, 1, 1)) // np.array([1, 1, 2]).reshape(3, 1, 1, 1)
        mask = (np.hypot(np.hypot(x - 14, y - 20), 3 * z - 12) < 10) + 2 * (np.hypot(x - 34, y - 28) < 6)
        scan = np.choose(mask, [100, 400, 250]) + rng.normal(0, 40, mask.shape)
        for kind, array in {"scan": scan, "mask": mask}.items():
            image = nibabel.Nifti1Image(array.astype("float32"), np.diag([2, 2, 6, 1]))
            image.to_filename(folder / f"{kind}{patient}.nii.gz")
    rows = [(f"scan{patient}.nii.gz", f"mask{patient}.nii.gz", patient) for patient in range(4)]
    cohort = mm.Cohort.read(pd.DataFrame(rows, columns=["path", "mask", "patient"]), files=folder)

    predictor = mm.adapt(cohort.take([0]))
    (volume,) = predictor.predict([folder / "scan1.nii.gz"])
    mm.write_mask(volume, folder / "predicted.nii.gz")  # It overlays the scan in a viewer.
    print(mm.evaluate(cohort.take([1, 2, 3]), predictor))
