"""The whole job, on synthetic pictures."""

import base64
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from typer import Option

import metamed as mm
from metamed.cli.app import command
from metamed.cli.options import Device, Seed, refuse
from tasksets.common.errors import InputError

_ABOUT = "Made by metamed demo. The pictures are synthetic. The folder may be deleted.\n"


@command
def demo(
    out: Path = Option("metamed-demo", help="The folder to work in."),
    steps: int = Option(500, help="Training steps."),
    serve: bool = Option(False, "--serve", help="Then serve the predictor, with a pool to label."),
    port: int | None = Option(None, min=0, max=65535, help="For --serve. 0 takes any that is free. Default: 8000."),
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """The whole job on built-in synthetic pictures. It downloads nothing."""
    from metamed.cli import serving
    from tasksets.synthetic import RARE_LESIONS

    if not serve:
        refuse("is the server's", "Give --serve too", port=port is not None)
    with serving.listening("127.0.0.1", 8000 if port is None else port) if serve else nullcontext() as socket:
        _claim(out)
        data, page, file = out / "data", out / "report.html", out / "predictor.safetensors"
        cohort = mm.synthetic_lesions(data, seed=seed)
        common, rare = cohort.split(classes=RARE_LESIONS)
        print(f"1. Drew {len(cohort)} synthetic lesion pictures: 10 common classes, 3 rare ones, 3 sites.")

        print("2. Meta-training a prototypical network on the common classes.")
        encoder = mm.Conv4(width=32)
        learner = mm.train(
            common, "protonet", encoder=encoder, episodes={"queries": 5}, steps=steps, lr=3e-3, seed=seed, device=device
        )
        learner.save(out / "learner.safetensors")

        print("3. Measuring it on the rare classes, which it has never seen.\n")
        report = mm.evaluate(rare, learner, shots=(1, 5), count=50, seed=seed)
        report.save(page)
        print(report)
        print("The gap between the two logistic regressions is what the encoder adds.")
        print("The gain over the second is what the learner adds.")

        print("\n4. Adapting to two patients of each rare class, and labelling the other patients.")
        shown = rare.table.patient.isin(_two_of_each_class(rare).patient)
        predictor, others = mm.adapt(rare.take(shown), learner), rare.take(~shown)
        predictor.save(file, purpose="A demonstration on synthetic lesions, which resemble no real disease")
        right = others.table.label == predictor.predict(others)
        print(f"{right.sum()} of {len(right)} are right.\n\nOpen {page}, or try:")
        print(f"  metamed predict {file} {data / others.table.path[0]}")

        if socket:
            print("\n5. Serving it. Try one of the page's pictures, or label some.")
            samples = []
            for case in _two_of_each_class(others).itertuples():
                content = base64.b64encode((data / case.path).read_bytes()).decode()
                samples.append({"name": f"{case.label}.png", "address": f"data:image/png;base64,{content}"})
            serving.serve(predictor, file, socket, others.without_labels(), samples=samples)


def _claim(folder: Path) -> None:
    """Make the folder. One that holds anything but an earlier demo is refused."""
    mark = folder / "README.txt"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and mark.read_text(errors="replace") != _ABOUT:
            raise FileExistsError
        mark.write_text(_ABOUT)
    except OSError as error:
        raise InputError(f"{folder} holds other files, or cannot be written. Choose another with --out.") from error


def _two_of_each_class(cohort: "mm.Cohort") -> Any:
    """The table's first row of each of two patients a class."""
    return cohort.table.drop_duplicates("patient").groupby("label").head(2)
