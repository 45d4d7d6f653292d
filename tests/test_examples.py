import re
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import metamed as mm

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED = {
    "own_training_loop": r"(?s)step 0: loss.*5 +own loop +\d.*5 +train +\d",
    "feature_maps": r"5 +DN4 +\d",
    "adapted_backbone": r"5 +adapted norms +\d",
    "tuning": r"best settings: (?s:.*)5 +tuned +\d",
    "new_learner": "keeps the contract",
    "new_kind": r"predicted: \['GAA'\]",
    "bags": r"predictor +(9\d|100)\.(?s:.*)atypical: True",
    "new_patient": r"ridge +[0-2]\.\d+ (?s:.*)support mean +[3-9]\.",
    "zero_shot": r"profiles: .*syndrome A.*\n.*: .*syndrome B",
    "rule_list": r"(?s)if .*chest_pain.*[89]\d% right",
    "corrections": r"change: [56]\d%.*\n.*corrections: [7-9]\d%",
}
PRETRAINED = {
    "active_learning": r"40 labels of 4 classes: ([89]\d|100)%",
    "segmentation": r"predictor +[89]\d\.",
    "lung_nodules": r"(?s)default +([89]\d|100)\..*memory network +\d",
    "findings": r"predictor +([89]\d|100)\.",
    "questions": r"alone: .* [45]\d%\n.*picture: .* ([7-9]\d|100)%",
}


def cells(data, folder):
    """A few, since each has to be encoded."""
    table = pd.read_csv(data / "pbc-blood/manifest.csv")
    table = table[table.label.isin(["basophil", "eosinophil", "erythroblast", "platelet"])].groupby("label").head(20)
    table.assign(path=f"{data}/pbc-blood/" + table.path).to_csv(folder / "cells.csv", index=False)
    return str(folder / "cells.csv")


@pytest.mark.parametrize("name", sorted(file.stem for file in EXAMPLES.glob("*.py")))
def test_example(name, monkeypatch, capsys, offline, request, tmp_path, registries):
    if name in PRETRAINED:
        request.getfixturevalue("pretrained")
    # Trials on the synthetic lesions' sites would take most of the time, and no example adapts to a site.
    monkeypatch.setattr("metamed.training.train.learn_site_settings", lambda *_: {})
    argument = cells(request.getfixturevalue("data"), tmp_path) if name == "active_learning" else "2"
    monkeypatch.setattr(sys, "argv", [name, argument])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert re.search((EXPECTED | PRETRAINED)[name], capsys.readouterr().out)


def test_installed_packages_add_learners_through_entry_points(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("import metamed\nclass Theirs(metamed.ProtoNet): pass")
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1")
    (info / "entry_points.txt").write_text("[metamed.learners]\ntheirs = theirs:Theirs")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(mm.LEARNERS)("learner", "metamed.learners")["theirs"].__name__ == "Theirs"


def test_every_public_name_resolves():
    assert all(getattr(mm, name) is not None for name in mm.__all__)
    assert set(mm.__all__) == {*mm._HOME_OF, "nn", "testing"}
