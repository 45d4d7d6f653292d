"""Processor time and peak memory of signals, notes, slides and pictures with columns: a usual size, and ten times it.

Each case runs in a process of its own, with an empty cache. Recordings and slides are synthetic.
"""

import os
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from common import arguments, print_header, print_row, timed
from processes import apart, peak_gigabytes

import metamed as mm


def records(folder, count, leads, samples, rate):
    import wfdb

    about = {"formats": ["16"] * leads, "channel_names": [f"V{n}" for n in range(leads)], "units": ["mV"] * leads}
    scale = {"adc_gain": [200.0] * leads, "baseline": [0] * leads, "missing": "none"}
    for number in range(count):
        values = np.random.default_rng(number).integers(-400, 400, (samples, leads), np.int16)
        wfdb.write_signals(folder / f"r{number}", values, fs=rate, kind="digital", **about, **scale)
    return pd.DataFrame({"path": [folder / f"r{number}.hea" for number in range(count)]})


def ecgs(data, folder, count):
    return records(folder, count, 12, 5000, 500), {}, max(2, count // 10), None


def hours(data, folder, count):
    return records(folder, 3, 2, round(count * 3600 * 250), 250), {}, 2, None


def notes(data, folder, count, encoder=None):
    texts = pd.read_csv(data / "mtsamples/notes.csv").text.sample(count, replace=True, random_state=0)
    return (
        pd.DataFrame({"text": [f"{n} {text}" for n, text in enumerate(texts)]}),
        {"text": "text"},
        max(2, count // 10),
        encoder,
    )


def ngrams(data, folder, count):
    return notes(data, folder, count, "text-ngrams")


def write_slide(path, tile, side, tissue):
    """A pyramid whose top left corner, `tissue` pixels wide, repeats one real tile. The rest is glass."""
    glass = imagecodecs.jpeg_encode(np.full_like(tile, 245))
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in (1, 4):
            stained, places = (
                imagecodecs.jpeg_encode(np.tile(tile[::step, ::step], (step, step, 1))),
                range(0, side, 256 * step),
            )
            tiles = (stained if max(x, y) < tissue else glass for y in places for x in places)
            size = {
                "shape": (side // step, side // step, 3),
                "resolution": (2e4 / step,) * 2,
                "resolutionunit": "CENTIMETER",
            }
            file.write(
                tiles,
                dtype="uint8",
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(step > 1),
                metadata=None,
                **size,
            )
    return path


def slide(data, folder, side):
    """Two small slides are the examples. Of the large one, about 1% is tissue."""
    tile = tifffile.imread(data / "whole-slide/CMU-1-Small-Region.svs", key=0)[1200:1456, 1000:1256]
    shapes = [(tile[::-1], 512, 512), (tile[..., ::-1], 512, 512), (tile, side, round(side / 10 / 1024) * 1024)]
    paths = [write_slide(folder / f"{number}.tif", *each) for number, each in enumerate(shapes)]
    return pd.DataFrame({"path": paths}), {"kind": "slide"}, 2, None


def columns(data, folder, count):
    sheet = pd.read_csv(data / "ham10000/manifest.csv").sample(count, random_state=0)
    sheet = sheet[["age", "sex", "localization"]].assign(path=[data / "ham10000" / each for each in sheet.path])
    return sheet, {"features": ["age", "sex", "localization"]}, max(2, count // 10), None


CASES = {
    "ecgs": ("12-lead ECGs of 10 s", ecgs, 100, 1000),
    "hours": ("hours in a 2-lead recording", hours, 2.4, 24),
    "notes": ("notes", notes, 10, 100),
    "ngrams": ("notes, n-grams alone", ngrams, 1000, 10_000),
    "slide": ("pixels a side of a slide", slide, 16_000, 50_000),
    "columns": ("pictures with columns", columns, 20, 200),
}


def measure(sheet, options, shown, encoder):
    """The first rows are the examples, and the others are predicted."""
    _ = mm.adapt, mm.Cohort  # Imports are not timed.
    sheet = sheet.assign(label=np.resize(["a", "b"], len(sheet)))
    cohort, reading = timed(mm.Cohort.read, sheet, patient="each-row", **options)
    predictor, adapting = timed(mm.adapt, cohort.take(range(shown)), encoder=encoder)
    predicting = timed(predictor.predict, cohort.take(range(shown, len(cohort))))[1]
    return reading, adapting, predicting, peak_gigabytes()


if __name__ == "__main__":
    data, names = arguments(__doc__, CASES)
    print_header("Case", "read, s", "adapt, s", "predict, s", "Peak, GB")
    for title, make, *sizes in map(CASES.get, names):
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["METAMED_CACHE"] = folder
                print_row(f"{title}: {size:,}", *apart(measure, *make(data.absolute(), Path(folder), size)))
