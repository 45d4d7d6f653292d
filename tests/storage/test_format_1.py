"""Files of format 1 open whole, and give the scores that they gave when they were written.

All were trained on synthetic data. Never write them anew: a failure here calls for a migration.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import metamed as mm
from metamed.storage.companion import read_model

FOLDER = Path(__file__).parents[1] / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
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
}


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


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_its_answers(name, tmp_path, offline):
    if (case := EXPECTED[name])["inputs"] == "questions":
        pytest.importorskip("transformers", reason="needs the extra metamed[questions]")
    model = mm.load(FOLDER / f"{name}.safetensors", device="cpu")
    model.save(tmp_path / "again")
    for each in (model, mm.load(tmp_path / "again", device="cpu")):
        found = answers(each, INPUTS[case["inputs"]])
        for what, expected in case["answers"].items():
            np.testing.assert_allclose(found[what], expected, rtol=1e-3, atol=1e-3, err_msg=what)
    before, after = (read_model(file).values for file in (FOLDER / f"{name}.safetensors", tmp_path / "again"))
    tensors = {key: each for key, each in before.items() if isinstance(each, torch.Tensor)}
    torch.testing.assert_close({key: after[key] for key in tensors}, tensors, equal_nan=True)


def test_a_predictor_can_still_be_updated():
    predictor = mm.load(FOLDER / "ridge.safetensors")
    updated = predictor.update(mm.Cohort.read(rows(2).assign(label="z")))
    assert updated.shots == predictor.shots | {"z": 2}


def test_every_file_is_tested():
    assert {file.stem for file in FOLDER.glob("*.safetensors")} == set(EXPECTED)
