"""A kind of input that one file outside the package adds works in every verb."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metamed as mm

pytestmark = pytest.mark.slow

PLUGIN = Path(__file__).parents[2] / "examples" / "new_kind.py"


@pytest.fixture
def forget(monkeypatch):
    """Unregisters the plugin, as if a new process began."""
    own = [(registry, dict(registry)) for registry in (mm.SCHEMAS, mm.ENCODERS)]

    def reset():
        for registry, classes in own:
            monkeypatch.setattr(registry, "_classes", dict(classes))

    reset()
    return reset


@pytest.fixture
def synthetic(forget):
    return runpy.run_path(str(PLUGIN))["synthetic"]


def test_the_verbs(synthetic, tmp_path):
    cohort = mm.Cohort.read(synthetic(["CAG", "CTG", "TTC", "ATT", "GAA", "CGG"], 8))
    common, rare = cohort.split(classes=["GAA", "CGG"])
    mm.train(common, steps=2).save(tmp_path / "learner")
    learner = mm.load(tmp_path / "learner")
    assert (cohort.kind, learner.encoder.name, learner.encoder.schema.column) == ("dna", "triplets", "bases")
    assert "ridge" in str(mm.evaluate(rare, learner, shots=[1], count=3))
    mm.adapt(rare, learner).save(tmp_path / "predictor")
    predictor = mm.load(tmp_path / "predictor").update(mm.Cohort.read(synthetic(["GCC"], 3, seed=1)))
    new = synthetic(["GAA", "CGG", "GCC"], 2, seed=2)
    assert predictor.predict([new[:1], new[1:].rename(columns=str.upper)]) == new.label.tolist()
    assert np.allclose(predictor.predict_proba(new)[:1], predictor.predict_proba(new[:1]))
    with pytest.raises(mm.InputError, match="reads DNA sequences, and these inputs are arrays"):
        predictor.predict(mm.Cohort.from_arrays(np.eye(2)))


def test_the_commands(synthetic, forget, metamed):
    synthetic(["CAG", "CTG", "TTC", "ATT", "GAA", "CGG"], 8).to_csv("all.csv", index=False)
    synthetic(["GAA", "CGG"], 3, seed=1).to_csv("few.csv", index=False)
    synthetic(["GCC"], 3, seed=2).to_csv("more.csv", index=False)
    (new := synthetic(["GAA", "CGG", "GCC"], 2, seed=3)).drop(columns="label").to_csv("new.csv", index=False)

    def run(words):
        forget()
        return metamed(*words.split(), "--plugin", PLUGIN)

    assert "48 sequences" in run("inspect all.csv --kind dna")
    run("train all.csv --novel GAA,CGG --steps 2 --out dna.safetensors")
    assert "16 patients" in run("evaluate all.csv --novel GAA,CGG --learner dna.safetensors --shots 1 --count 3")
    run("adapt few.csv --learner dna.safetensors --out two.safetensors")
    run("update two.safetensors more.csv --out three.safetensors")
    run("predict three.safetensors new.csv --out answers.csv")
    assert pd.read_csv("answers.csv").prediction.tolist() == new.label.tolist()
    run("suggest new.csv --learner three.safetensors --count 2 --out asked.csv")
    assert set(pd.read_csv("asked.csv").bases) < set(new.bases)
    forget()
    assert '"triplets"' in metamed("predict", "three.safetensors", "new.csv", status=2)


def test_an_installed_package_adds_a_kind_through_an_entry_point(forget, tmp_path, monkeypatch):
    (tmp_path / "their_kind.py").write_text("import metamed\nclass Theirs(metamed.Schema): pass")
    (info := tmp_path / "their_kind-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their_kind\nVersion: 1")
    (info / "entry_points.txt").write_text("[metamed.schemas]\ntheirs = their_kind:Theirs")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(mm.SCHEMAS, "_plugins")
    assert mm.SCHEMAS["theirs"]().kind == "theirs"
