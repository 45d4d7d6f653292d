"""Reading wide and long tables beside pandas, auditing them, and predicting one row. Synthetic data; processor time."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row, timed

import metamed as mm
from tasksets.audit import leaking_columns


def measure(rows, columns, file):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(3)).add_prefix("gene")
    table.assign(label=np.resize(["a", "b"], rows), patient=range(rows)).to_csv(file, index=False)
    _, plain = timed(lambda: pd.read_csv(file, dtype=str).iloc[:, :columns].astype(float))
    cohort, reading = timed(partial(mm.Cohort.read, file))
    _, audit = timed(partial(leaking_columns, cohort))
    predictor, adapting = timed(partial(mm.adapt, cohort.take(range(20))))
    predictor.predict(table.head(1))
    _, one_row = timed(partial(predictor.predict, table.tail(1)))
    return [*(f"{seconds:.2f} s" for seconds in (plain, reading, audit, adapting)), f"{1000 * one_row:.0f} ms"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["300x2000", "300x20000", "1000000x10"], help="ROWSxCOLUMNS")
    print_header("Rows x columns", "pandas", "Cohort.read", "Audit", "adapt, 20 rows", "One row")
    with tempfile.TemporaryDirectory() as folder:
        for shape in parser.parse_args().shapes:
            print_row(shape, *measure(*map(int, shape.split("x")), Path(folder) / "table.csv"))
