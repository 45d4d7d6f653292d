"""Files of every released format open whole, and give the scores that they gave when they were written.

All were trained on synthetic data. Never write them anew: a failure here calls for a migration.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import timm
import torch

import metamed as mm
from metamed.storage.companion import read_model

TESTS = Path(__file__).parents[1]
EXPECTED = {
    f"{listing.parent.name}/{name}": case
    for listing in sorted(TESTS.glob("format_*/expected.json"))
    for name, case in json.loads(listing.read_text("utf-8")).items()
}
EXTRAS = {"questions": "transformers", "notes": "transformers", "slides": "openslide"}
default_cfgs = timm.models.generate_default_cfgs({"format_vit.random": {"input_size": (3, 32, 32)}})


@timm.models.register_model
def format_vit(**_):
    """The default encoder's architecture, at a size that a repository can hold."""
    return timm.models.VisionTransformer(32, 4, num_classes=0, embed_dim=8, depth=4, num_heads=1, init_values=0.5)


def noise(*shape):
    """From 0 to 1, and the same under any version of NumPy's generators."""
    return (np.arange(np.prod(shape)) ** 2 * 7919 % 10007 / 10007).reshape(shape).astype("float32")


def rows(count):
    return pd.DataFrame(noise(count, 2), columns=["a", "b"]).assign(sex=np.resize(["f", "m", "m"], count))


INPUTS = {
    "table": rows(4),
    "pictures": noise(4, 3, 32, 32),
    "terms": [["HP:0000002"], ["HP:0000003"], ["HP:0000001", "HP:0000003"]],
    "bags": rows(6).assign(slide=list("pppqqr")),
    "questions": list(zip(noise(2, 3, 32, 32), ["dark ?", "bright ?"], strict=True)),
    "signals": list(noise(4, 2, 200)),
    "notes": ["dark dark ?", "bright", "dark bright", "bright bright bright ?"],
    "volumes": list(noise(4, 10, 12, 12)),
}


def inputs_of(kind, folder):
    """Some kinds come as files."""
    if kind not in ("slides", "pictures with columns"):
        return INPUTS[kind]
    files, side = [folder / f"{number}.tif" for number in range(4)], 448 if kind == "slides" else 32
    for number, (file, pixels) in enumerate(zip(files, noise(4, side, side, 3), strict=True)):
        stained = (60 * pixels + [170, 70, 90 + 30 * number]).astype("uint8")
        tifffile.imwrite(file, stained, tile=(16, 16), resolution=(20_000, 20_000), resolutionunit="CENTIMETER")
    return files if kind == "slides" else rows(4).assign(path=list(map(str, files)))


def answers(model, inputs):
    if not isinstance(model, mm.Predictor):
        examples = inputs.assign(label=list("xyxy")) if isinstance(inputs, pd.DataFrame) else None
        support = mm.Cohort.from_arrays(inputs, list("xyxy")) if examples is None else mm.Cohort.read(examples)
        predictor = mm.adapt(support, model) if isinstance(model, mm.Learner) else mm.adapt(support, encoder=model)
        return {"scores": predictor.scores(inputs)}
    if model.label_type == "mask":
        return {"share of the organ, by row": (model.predict(inputs[:1])[0] > 0).mean(axis=1)[::4]}
    chances = model.predict_interval if model.label_type == "number" else model.predict_proba
    return {"scores": model.scores(inputs), "calibrated": chances(inputs)}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_its_answers(name, tmp_path, offline):
    if (kind := (case := EXPECTED[name])["inputs"]) in EXTRAS:
        pytest.importorskip(EXTRAS[kind], reason=f"needs the extra metamed[{kind}]")
    model = mm.load(TESTS / f"{name}.safetensors", device="cpu")
    model.save(tmp_path / "again")
    for each in (model, mm.load(tmp_path / "again", device="cpu")):
        found = answers(each, inputs_of(kind, tmp_path))
        for what, expected in case["answers"].items():
            np.testing.assert_allclose(found[what], expected, rtol=1e-3, atol=1e-3, err_msg=what)
    before, after = (read_model(file).values for file in (TESTS / f"{name}.safetensors", tmp_path / "again"))
    tensors = {key: each for key, each in before.items() if isinstance(each, torch.Tensor)}
    torch.testing.assert_close({key: after[key] for key in tensors}, tensors, equal_nan=True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_predictor_can_still_be_updated(version):
    predictor = mm.load(TESTS / f"format_{version}/ridge.safetensors")
    updated = predictor.update(mm.Cohort.read(rows(2).assign(label="z")))
    assert updated.shots == predictor.shots | {"z": 2}


def test_every_file_is_tested():
    assert {f"{file.parent.name}/{file.stem}" for file in TESTS.glob("format_*/*.safetensors")} == set(EXPECTED)
