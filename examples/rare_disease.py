"""Teach a trained learner rare lesions from four patients each, and label a new picture. All are synthetic."""

import sys
import tempfile
from pathlib import Path

import metamed as mm

steps = int(sys.argv[1]) if sys.argv[1:] else 300

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    common, rare = mm.synthetic_lesions(folder, size=24).split(classes=["lobed dotted", "lobed ringed", "oval striped"])

    # On real pictures, leave the encoder out: the pretrained default is far more accurate.
    learner = mm.train(common, encoder=mm.Conv4(width=16), episodes={"queries": 3}, steps=steps, lr=3e-3)

    table = rare.table
    labelled = table.patient.isin(table.drop_duplicates("patient").groupby("label").head(4).patient)
    predictor = mm.adapt(rare.take(labelled), learner)
    print(predictor.review())
    predictor.save(folder / "rare.safetensors")

    # Later, on any machine, with no need of the examples:
    predictor = mm.load(folder / "rare.safetensors")
    new = table[~labelled].iloc[0]
    pictures = [folder / new.path]
    print("truth:", new.label)
    print("prediction:", predictor.predict(pictures)[0])
    print(
        "probabilities:",
        dict(zip(predictor.classes, predictor.predict_proba(pictures)[0].round(2).tolist(), strict=True)),
    )
    print("cannot be ruled out:", predictor.predict_set(pictures, coverage=0.9)[0])
