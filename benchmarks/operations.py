"""Processor seconds of what users ask of a predictor, each on a small and a larger input.

The blood cells' features are read from the disk cache. Signals, notes and volumes are encoded anew.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import arguments, common_and_rare, print_header, print_row, read, timed

import metamed as mm
from metamed.backbones.cache import FEATURES
from tasksets.common.errors import counted


def some(cohort, count):
    return cohort.take(np.random.default_rng(0).permutation(len(cohort))[:count])


def shots(cohort, count):
    return cohort.take(cohort.column("label").groupby(cohort.column("label")).cumcount() < count)


def row(title, unit, sizes, work):
    """`work(size)` prepares, and returns what is timed. That runs once before, for the imports and the disk cache."""
    work(sizes[0])()
    cells = []
    for size in sizes:
        job = work(size)
        FEATURES._shared.clear()
        cells += [counted(size, unit), f"{timed(job)[1]:.2f}"]
    print_row(title, *cells)


def pictures(data):
    (common, rare), cells = common_and_rare(data, "pbc-blood"), read(data, "pbc-blood").without_labels()
    learner = mm.train(some(common, 300), steps=5)
    generating = mm.GeneratedExamples(learner.encoder).fit(some(common, 300))
    learner.encoder.preload(cells)
    predictor, counts = mm.adapt(shots(rare, 5), learner), (250, 2500)

    def adapting(count, method=learner):
        return partial(mm.adapt, shots(rare, count // 5), method)

    def of_pool(verb):
        return lambda count: partial(verb, some(cells, count))

    row("`adapt`", "example", (25, 250), adapting)
    row("`adapt` with generated examples", "example", (5, 50), partial(adapting, method=generating))
    for method in ("propagation", "co-training", "s3vm"):
        pooled = partial(mm.adapt, shots(rare, 5), learner, pool_method=method)
        row(
            f"`adapt` with a pool, by {method}",
            "picture",
            (200, 2000),
            of_pool(lambda pool, f=pooled: f(unlabelled=pool)),
        )
    row("`worth`", "example", (25, 250), lambda count: adapting(count)().worth)
    row("`review`", "example", (25, 250), lambda count: adapting(count)().review)
    row("`predict`", "picture", counts, of_pool(predictor.predict))
    row("`drift`", "picture", counts, of_pool(predictor.drift))
    row("`search`", "picture", counts, of_pool(partial(mm.search, rare.take([0]), learner=learner)))
    for policy, title in {"rule": "the rule", "learned": "the learned policy"}.items():
        asking = partial(mm.suggest, learner=predictor, count=20, policy=policy)
        row(f"`suggest` 20, by {title}", "picture", counts, of_pool(asking))
    row("`explain`", "picture", (1, 10), of_pool(predictor.explain))
    row(
        "`explain` a picture, with `grid=`",
        "square",
        (4, 36),
        lambda n: partial(predictor.explain, cells.take([0]), grid=int(n**0.5)),
    )


def differential(data):
    diseases = mm.Cohort.read(data / "phenopackets/phenotype.hpoa.gz", ontology=data / "phenopackets/hp.obo")
    patients, adapting = read(data, "phenopackets").without_labels(), partial(mm.adapt, diseases.take([]))
    row(
        "`adapt` to HPO's profiles",
        "disease",
        (800, 8000),
        lambda n: partial(adapting, descriptions=some(diseases, n)),
    )
    predictor = adapting(descriptions=some(diseases, 8000))
    row("`rank` 8,000 diseases", "patient", (1, 100), lambda count: partial(predictor.rank, some(patients, count)))


def other_inputs(data):
    beats, nodules = np.load(data / "mitbih-ecg/beats.npz"), np.load(data / "lidc-nodules-3d/nodules.npz")
    cohorts = {
        "heartbeat": (mm.Cohort.from_arrays(beats["signals"], beats["labels"], kind="signal", rate=360), 50, 500),
        "note": (mm.Cohort.read(data / "mtsamples/notes.csv", text="text"), 4, 20),
        "volume": (mm.Cohort.from_arrays(nodules["volumes"], nodules["labels"], kind="volume"), 4, 20),
    }
    with patch.dict(os.environ, METAMED_CACHE_GB="0"):
        for unit, (cohort, *sizes) in cohorts.items():
            cohort = cohort.take(cohort.column("label").isin(cohort.classes[:2]))
            predictor = mm.adapt(shots(cohort, 2))
            row("`adapt`", unit, sizes, lambda count, of=cohort: partial(mm.adapt, shots(of, count // 2)))
            row("`predict`", unit, sizes, lambda count, of=cohort, by=predictor: partial(by.predict, some(of, count)))


def commands(data):
    def seconds(*words):
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
        return f"{sum(os.times()[2:4]) - before:.2f}"

    rare = common_and_rare(data, "pbc-blood")[1]
    print_row("importing torch and pandas", "", seconds("-c", "import torch, pandas"), "", "")
    print_row("`metamed --help`", "", seconds("-m", "metamed", "--help"), "", "")
    with tempfile.TemporaryDirectory() as folder:
        mm.adapt(shots(rare, 5)).save(file := Path(folder, "predictor.safetensors"))
        cells = []
        for count in (1, 1000):
            paths = [data.absolute() / "pbc-blood" / path for path in some(rare, count).table.path]
            pd.DataFrame({"path": paths}).to_csv(sheet := Path(folder, "new.csv"), index=False)
            cells += [counted(count, "picture"), seconds("-m", "metamed", "predict", file, sheet)]
        print_row("`metamed predict`", *cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pictures, differential, other_inputs, commands)}
    folder, names = arguments(__doc__, parts)
    print_header("Operation", "Small", "Seconds", "Larger", "Seconds")
    for name in names:
        parts[name](folder)
