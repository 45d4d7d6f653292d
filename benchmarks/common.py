"""What the benchmarks share: their command line, the tasks, and printing a table."""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import metamed as mm

RARE_CLASSES = {
    "ham10000": ["akiec", "df", "vasc"],
    "pbc-blood": ["basophil", "erythroblast", "metamyelocyte", "myelocyte", "promyelocyte"],
    "odir-fundus": [
        "hypertensive_retinopathy",
        "maculopathy",
        "myelinated_nerve_fibers",
        "proliferative_diabetic_retinopathy",
        "refractive_media_opacity",
        "vitreous_degeneration",
        "wet_age_related_macular_degeneration",
    ],
    "kather-textures": ["complex_stroma", "debris", "immune_cells", "tumour_epithelium"],
    "chromosomes": [f"chromosome_{number:02}" for number in range(7, 19)],
    "ovarian-us": ["mucinous_cystadenoma", "simple_cyst", "teratoma", "theca_cell_tumor"],
}
LARGE_SETS = ["ham10000", "pbc-blood", "odir-fundus"]  # Of 2,500 pictures or more. Most benchmarks use these alone.
WAYS = {
    "ham10000": 3,
    "pbc-blood": 5,
    "odir-fundus": 5,
    "kather-textures": 4,
    "chromosomes": 10,
    "ovarian-us": 4,
    "phenopackets": 50,
}
_COLUMNS = {
    "ham10000": {"patient": "lesion"},
    # A few slides or cases supply every class of these two, so each picture counts as a patient.
    "kather-textures": {"patient": "each-row", "ignore": ["patient"]},
    "chromosomes": {"patient": "each-row", "ignore": ["patient"]},
    "pbc-blood": {"patient": "each-row"},
    "wbc-4sites": {"patient": "each-row", "ignore": ["mask"]},
}


def arguments(description, choices, default=None):
    """The data folder, and the chosen names, or else the `default` ones or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks.md")
    parser.add_argument(
        "names", nargs="*", help=f"any of {', '.join(choices)}; by default {', '.join(default or ['all'])}"
    )
    given = parser.parse_args()
    if wrong := set(given.names) - set(choices):
        parser.error(f"unknown: {', '.join(wrong)}")
    return given.data, given.names or list(default or choices)


def read(data, name, **options):
    if name == "phenopackets":
        options = {"group": "pmid", "ontology": data / name / "hp.obo", "ignore": ["excluded_terms"]} | options
        return mm.Cohort.read(data / name / "patients.csv", terms="terms", **options)
    if name == "heart-4sites":
        return mm.Cohort.read(data / name / "heart.csv", label="disease")
    return mm.Cohort.read(data / name / "manifest.csv", **_COLUMNS.get(name, {}), **options)


def common_and_rare(data, name, **options):
    cohort = read(data, name, **options)
    if name != "phenopackets":
        return cohort.split(classes=RARE_CLASSES[name])
    # Every second disease, by name, of those with 10 patients and 2 papers.
    papers = cohort.table.groupby("label").group
    enough = (papers.size() >= 10) & (papers.nunique() >= 2)
    return cohort.split(classes=sorted(enough.index[enough])[::2])


def without_sites(data, name):
    """`common_and_rare`, for when no site is adapted to, and learning how to would only add time."""
    return common_and_rare(data, name, **({"ignore": ["site"]} if name == "ham10000" else {}))


def figure(report, learner, shots, metric="balanced accuracy", of=""):
    """One row of a report, with its `value`, `low` and `high`."""
    frame = report.to_frame().set_index(["learner", "shots", "metric", "of"])
    return frame.loc[learner, shots, metric, of]


def accuracy(predictor, cohort):
    """Balanced, in percent."""
    labels = cohort.column("label")
    return 100 * (labels == predictor.predict(cohort.without_labels())).groupby(labels).mean().mean()


def with_interval(row, sign=""):
    return f"{row.value:{sign}.1f} ({row.low:{sign}.1f} to {row.high:{sign}.1f})"


def print_row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.1f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def task_sampler(*args):
    """easyfsl's passes `Sampler` an argument that torch no longer takes."""
    from easyfsl.samplers import TaskSampler

    with patch("torch.utils.data.Sampler.__init__", lambda *_, **__: None):
        return TaskSampler(*args)


def timed(work, *args, **kwargs):
    """The result, and the processor seconds that it took over all threads."""
    start = time.process_time()
    return work(*args, **kwargs), time.process_time() - start
