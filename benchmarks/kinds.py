"""Signals, notes, slides and pictures with columns, each against its simple baseline on the same episodes."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from common import WAYS, accuracy, arguments, common_and_rare, print_header, print_row
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metamed as mm


def accuracies(cohort, ways, methods, shots=(1, 5), count=100):
    """Each method's mean by shots. A method is a function from the support and query rows to a balanced accuracy."""
    drawn = [mm.ClassEpisodes(cohort, ways=ways, shots=each, queries=15, count=count) for each in shots]
    for method in methods:
        yield [np.mean([method(support.rows, query.rows) for support, query in episodes]) for episodes in drawn]


def compare(cohort, ways, methods, shots=(1, 5), count=100):
    print_header("Method", *(f"{ways}-way {each}-shot" for each in shots))
    for name, row in zip(methods, accuracies(cohort, ways, methods.values(), shots, count), strict=True):
        print_row(name, *row)


def adapted(cohort, learner=None, **options):
    return lambda shown, asked: accuracy(mm.adapt(cohort.take(shown), learner, **options), cohort.take(asked))


def fitted(cohort, model, x):
    y = cohort.column("label").to_numpy(str)
    return lambda shown, asked: 100 * balanced_accuracy_score(y[asked], model.fit(x[shown], y[shown]).predict(x[asked]))


def signals(data):
    beats = np.load(data / "mitbih-ecg/beats.npz")
    cohort = mm.Cohort.from_arrays(
        beats["signals"], beats["labels"], patients=beats["patients"], kind="signal", rate=360
    )
    common, rare = cohort.split(classes=["left_bundle_branch_block", "paced", "right_bundle_branch_block"])
    samples = rare.source.batch(rare.rows)
    samples = (samples - samples.mean(axis=2, keepdims=True)).reshape(len(rare), -1)
    methods = {"Logistic regression on the samples": fitted(rare, LogisticRegression(), samples)}
    methods |= {"metamed, untrained": adapted(rare), "metamed, trained": adapted(rare, mm.train(common))}
    compare(rare, 3, methods, shots=(1, 3))  # Two of the classes have 4 patients.


def notes(data):
    cohort = mm.Cohort.read(data / "mtsamples/notes.csv", text="text", patient="each-row")
    common, rare = cohort.split(classes=cohort.classes[::2])
    words = TfidfVectorizer(sublinear_tf=True).fit(common.table.text).transform(rare.table.text)
    methods = {"TF-IDF and ridge": fitted(rare, RidgeClassifier(), words)}
    for encoder in ("text-ngrams", "text-sentences", "text"):
        methods[f"`{encoder}`"] = adapted(rare, mm.train(common, encoder=encoder))
    compare(rare, 10, methods | {"`text`, untrained": adapted(rare)})


def slides(data):
    """Synthetic slides of real nuclei: each bag's patches, enlarged to tiles and laid out on glass."""
    with np.load(data / "colon-bags/bags.npz") as saved, tempfile.TemporaryDirectory() as folder:
        sheet, colours, images = pd.read_csv(data / "colon-bags/bags.csv"), [], saved["images"]
        for bag in sheet.bag:
            patches, squares = images[saved["bag"] == bag], np.full((100, 224, 224, 3), 245, np.uint8)
            squares[: len(patches)] = [Image.fromarray(each).resize((224, 224)) for each in patches]
            pixels = squares.reshape(10, 10, 224, 224, 3).swapaxes(1, 2).reshape(2240, 2240, 3)
            tifffile.imwrite(Path(folder, f"{bag}.tif"), pixels, tile=(224, 224), compression="jpeg", metadata=None)
            colours.append(np.hstack([patches.mean(axis=(1, 2)), patches.std(axis=(1, 2))]).mean(axis=0))
        listing = pd.DataFrame({"path": [Path(folder, f"{bag}.tif") for bag in sheet.bag], "label": sheet.label})
        cohort = mm.Cohort.read(listing, kind="slide", magnification="scanned", patient="each-row")
        encoder = mm.Slide(mm.Pretrained(size=56, pools=("mean", "spread"), trainable=False))
        plain = fitted(cohort, make_pipeline(StandardScaler(), LogisticRegression()), np.array(colours))
        methods = {
            "Logistic regression on the tiles' colours": plain,
            "metamed, untrained": adapted(cohort, encoder=encoder),
        }
        compare(cohort, 2, methods, shots=(1, 5, 20), count=50)


def columns(data):
    print_header("Set", "Columns", "Pictures alone", "With the columns")
    for name, features in {"ham10000": ["age", "sex", "localization"], "odir-fundus": ["age", "sex"]}.items():
        cells = []
        for options in ({}, {"features": features}):
            common, rare = common_and_rare(data, name, **options)
            learner = mm.train(common, encoder=mm.Pretrained(trainable=False))  # Training sets the columns' weights.
            (row,) = accuracies(rare, WAYS[name], [adapted(rare, learner)])
            cells.append(" / ".join(f"{each:.1f}" for each in row))
        print_row(name, ", ".join(features), *cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (signals, notes, slides, columns)}
    folder, names = arguments(__doc__, parts)
    for name in names:
        parts[name](folder)
