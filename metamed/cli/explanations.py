"""Explanations as files."""

import re
from pathlib import Path

import pandas as pd
from tqdm.auto import tqdm

from metamed.adaptation.predictor import Predictor
from metamed.analysis.attribution import explanations
from metamed.analysis.heat_maps import Explanation, side_by_side
from metamed.core.output import private_folder, write_csv
from tasksets.cohort import Cohort
from tasksets.common.errors import counted


def write(predictor: Predictor, cohort: Cohort, label: str | None, grid: int | None, folder: Path) -> None:
    """A sheet with a row a part, and each heat map beside its picture."""
    names, frames, maps = cohort.identifiers()["input"].astype(str), [], 0
    predictor.scores(cohort)  # Bad inputs are named before anything is written.
    found = tqdm(explanations(predictor, cohort, grid, label), "Explaining", len(cohort), disable=None, leave=False)
    for place, (name, each) in enumerate(zip(names, found, strict=True)):
        weights = each.weights.sort_values(ascending=False, kind="stable").round(4).reset_index()
        frames.append(weights.assign(input=name, label=each.label)[["input", "label", "part", "weight"]])
        if picture := side_by_side(each):
            stem = private_folder(folder) / f"{place + 1}-{re.sub(r'[^a-zA-Z0-9_-]', '_', Path(name).stem)[:60]}"
            picture.save(stem.with_suffix(".png"))
            _write_volume(each, cohort.take([place]), stem.with_suffix(".nii.gz"))
            maps += 1
    write_csv(pd.concat(frames), sheet := private_folder(folder) / "explanations.csv")
    print(f"Saved {sheet} for {counted(len(cohort), 'input')}.")
    if maps:
        print(f"Beside it: {counted(maps, 'heat map')}. Amber speaks for the answer, and blue against it.")


def _write_volume(explanation: Explanation, sample: Cohort, file: Path) -> None:
    """The heat map on the scan's own grid, so that a viewer lays one over the other."""
    grid = sample.source.grid(sample.rows[0])
    if grid and (heat := explanation.heat) is not None and heat.shape == grid.shape:
        grid.from_slices(heat).as_nifti().to_filename(file)
