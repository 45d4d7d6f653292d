"""Processor seconds and peak memory with 1,000 and 10,000 synthetic classes of three examples, in a process each."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row, timed
from processes import apart, peak_gigabytes

import metamed as mm

TERMS = 20_000


def terms(labels, folder, rng):
    """Three of a class's 12 terms and five others, from a tree in which each term has six children."""
    stanzas = (f"[Term]\nid: EX:{term}\nis_a: EX:{(term - 1) // 6}\n" for term in range(TERMS))
    (ontology := folder / "tree.obo").write_text("".join(stanzas))
    own = rng.integers(TERMS, size=(labels.max() + 1, 12))
    cells = [[f"EX:{term}" for term in (*rng.choice(own[label], 3), *rng.integers(TERMS, size=5))] for label in labels]
    return pd.DataFrame({"terms": map("|".join, cells)}), {"ontology": ontology}


def table(labels, folder, rng):
    values = rng.normal(size=(labels.max() + 1, 64))[labels] + rng.normal(size=(len(labels), 64))
    return pd.DataFrame(values).add_prefix("x"), {}


def measure(make, classes, folder):
    labels = np.arange(3 * classes) % classes
    sheet, options = make(labels, folder, np.random.default_rng(0))
    cohort = mm.Cohort.read(sheet.assign(label=[f"c{each}" for each in labels]), patient="each-row", **options)
    predictor, seconds = timed(mm.adapt, cohort.take(np.arange(5, len(cohort))))
    steps = (predictor.predict_proba, cohort.take([0])), (predictor.update, cohort.take(np.arange(5)))
    return seconds, *(timed(*step)[1] for step in (*steps, (predictor.save, folder / "p"))), peak_gigabytes()


if __name__ == "__main__":
    print_header("Inputs", "Classes", "adapt", "First probability", "update", "save", "Peak, GB")
    for make in terms, table:
        for classes in 1_000, 10_000:
            with tempfile.TemporaryDirectory() as folder:
                print_row(make.__name__, f"{classes:,}", *apart(measure, make, classes, Path(folder)))
