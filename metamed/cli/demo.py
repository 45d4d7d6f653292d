"""The whole job, on synthetic pictures."""

import base64
from pathlib import Path

import numpy as np

import metamed as mm
from tasksets.common.errors import InputError
from tasksets.synthetic import RARE_LESIONS

PREDICTOR = "predictor.safetensors"
_MARK = "README.txt"
_ABOUT = "Made by metamed demo. The pictures are synthetic. The folder may be deleted.\n"


def run_demo(folder: Path, steps: int, seed: int, device: str | None) -> tuple[mm.Predictor, mm.Cohort]:
    """Returns the predictor, and the rare cases that it has not seen."""
    try:
        if folder.exists() and any(folder.iterdir()) and (folder / _MARK).read_text(errors="replace") != _ABOUT:
            raise FileExistsError
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARK).write_text(_ABOUT)
    except OSError as error:
        raise InputError(f"{folder} holds other files, or cannot be written. Choose another with --out.") from error

    cohort = mm.synthetic_lesions(folder / "data", seed=seed)
    common, rare = cohort.split(classes=RARE_LESIONS)
    print(f"1. Drew {len(cohort)} synthetic lesion pictures: 10 common classes, 3 rare ones, 3 sites.")

    print("2. Meta-training a prototypical network on the common classes.")
    encoder = mm.Conv4(width=32)
    learner = mm.train(
        common, "protonet", encoder=encoder, episodes={"queries": 5}, steps=steps, lr=3e-3, seed=seed, device=device
    )
    learner.save(folder / "learner.safetensors")

    print("3. Measuring it on the rare classes, which it has never seen.\n")
    report = mm.evaluate(rare, learner, shots=(1, 5), count=50, seed=seed)
    report.save(folder / "report.html")
    print(report)
    print("The gap between the two logistic regressions is what the encoder adds.")
    print("The gain over the second is what the learner adds.")

    print("\n4. Adapting to two patients of each rare class, and labelling the other patients.")
    table = rare.table
    shown = table.patient.isin(table.drop_duplicates("patient").groupby("label").head(2).patient)
    predictor = mm.adapt(rare.take(shown), learner)
    predictor.save(folder / PREDICTOR, purpose="A demonstration on synthetic lesions, which resemble no real disease")
    others = rare.take(~shown)
    right = np.array(mm.load(folder / PREDICTOR, mm.Predictor, device=device).predict(others)) == others.table.label
    print(f"{right.sum()} of {len(right)} are right.\n\nOpen {folder / 'report.html'}, or try:")
    print(f"  metamed predict {folder / PREDICTOR} {folder / 'data' / others.table.path[0]}")
    return predictor, others


def sample_pictures(cases: mm.Cohort, folder: Path) -> list[dict[str, str]]:
    """Two pictures of each class for the page to offer, each named after its class."""
    samples = []
    for case in cases.table.drop_duplicates("patient").groupby("label").head(2).itertuples():
        content = base64.b64encode((folder / "data" / case.path).read_bytes()).decode()
        samples.append({"name": f"{case.label}.png", "address": f"data:image/png;base64,{content}"})
    return samples
