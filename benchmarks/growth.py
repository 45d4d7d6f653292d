"""Processor time and peak memory at the usual size and at ten times it, on synthetic data, in a process each.

Pictures are 32 pixels wide and go through a ViT of four thin blocks with random weights. It is as wide as the default
encoder, so its features are the same 7,680 numbers, and all that follows the network costs what it usually does.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import timm
from common import print_header, print_row, timed
from PIL import Image
from processes import apart, peak_gigabytes

import metamed as mm

NOVEL, DRAWS = 10, 500
default_cfgs = timm.models.generate_default_cfgs({"thin_vit.random": {"input_size": (3, 32, 32)}})


@timm.models.register_model
def thin_vit(**_):
    return timm.models.VisionTransformer(32, 16, num_classes=0, embed_dim=384, depth=4, num_heads=6, mlp_ratio=0.25)


class Job(NamedTuple):
    """`classes` are trained on, and `NOVEL` more are tested, on a tenth of the rows or as many as the shots need."""

    pictures: bool
    rows: int
    classes: int = 10
    shots: int = 5
    queries: int | None = None  # By default all rows.


CASES = {
    "pictures": {count: Job(True, count) for count in (3_000, 30_000)},
    "rows": {count: Job(False, count) for count in (100_000, 1_000_000)},
    "classes": {count: Job(False, 10 * count, classes=count, queries=5_000) for count in (500, 5_000)},
    "support": {count: Job(True, 1_400, shots=count // NOVEL) for count in (50, 500)},
}


def write(folder, job):
    """A sheet of classes that differ in their means, two rows a patient, from two sites."""
    rng, patient = np.random.default_rng(0), np.arange(job.rows) // 2
    tested = np.arange(job.rows) < max(job.rows // 10, 2 * NOVEL * (job.shots + 5))
    label = np.where(tested, patient % NOVEL, NOVEL + patient % job.classes)
    centres = rng.normal(size=(NOVEL + job.classes, 48 if job.pictures else 20))
    values = centres[label] + rng.normal(size=(job.rows, centres.shape[1]))
    if job.pictures:
        sheet = pd.DataFrame({"path": [f"{row}.png" for row in range(job.rows)]})
        for name, tiles in zip(sheet.path, (128 + 30 * values).clip(0, 255).astype("uint8"), strict=True):
            Image.fromarray(tiles.reshape(4, 4, 3)).resize((32, 32), Image.Resampling.NEAREST).save(folder / name)
    else:
        sheet = pd.DataFrame(values.round(3)).add_prefix("x")
    site = rng.integers(2, size=job.rows)[patient]
    sheet.assign(label=[f"c{each}" for each in label], patient=patient, site=site).to_csv(folder / "s.csv", index=False)


def measure(folder, job):
    """Processor seconds by step, and the peak memory in GB."""
    os.environ |= {"METAMED_CACHE": str(folder / "cache"), "METAMED_CACHE_GB": ""}
    train, evaluate, adapt, seconds = mm.train, mm.evaluate, mm.adapt, {}
    options = {"encoder": mm.Pretrained("thin_vit", weights=False) if job.pictures else None, "device": "cpu"}

    def read():
        cohort = mm.Cohort.read(folder / "s.csv")
        return cohort, *cohort.split(classes=[f"c{number}" for number in range(NOVEL)])

    (cohort, common, rare), seconds["read"] = timed(read)
    episodes = mm.ClassEpisodes(common, count=DRAWS)
    seconds["draw"] = timed(list, episodes)[1] / DRAWS
    learner, seconds["train"] = timed(train, common, steps=100, **options)
    _, seconds["evaluate"] = timed(evaluate, rare, learner, ways=NOVEL, shots=job.shots, count=10)
    support = rare.take(rare.table.groupby("label").cumcount() < job.shots)
    predictor, seconds["adapt"] = timed(adapt, support, learner, keep_known=True)
    queries = cohort.take(np.arange(job.queries or job.rows))
    _, seconds["predict"] = timed(predictor.predict_proba, queries.without_labels())
    return seconds, peak_gigabytes()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="by default all")
    steps = ("read", "train", "evaluate", "adapt", "predict")
    names = parser.parse_args().case or CASES
    print_header("Case", *(f"{step}, s" for step in steps), "An episode, ms", "Peak, GB")
    for name in names:
        for count, job in CASES[name].items():
            with tempfile.TemporaryDirectory() as folder:
                apart(write, Path(folder), job)
                seconds, peak = apart(measure, Path(folder), job)
            print_row(
                f"{name}: {count:,}", *(f"{seconds[step]:.2f}" for step in steps), f"{1000 * seconds['draw']:.2f}", peak
            )
