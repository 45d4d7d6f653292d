"""Classes that are known by a description, before and as their patients arrive."""

import pandas as pd
import pytest
import torch
from cohort_files import OBO, write

import metamed as mm

SEIZURE, SPEECH = "HP:0000002", "HP:0000003"


@pytest.fixture
def read(tmp_path):
    def cohort(*pairs):
        frame = pd.DataFrame(pairs, columns=["label", "terms"])
        return mm.Cohort.read(frame, ontology=write(tmp_path / "hp.obo", OBO))

    return cohort


def test_a_description_serves_until_patients_outweigh_it(read, tmp_path):
    profiles = read(("epilepsy", SEIZURE), ("aphasia", SPEECH), ("other", "HP:0099998"))
    mm.adapt(profiles.take([]), descriptions=profiles).save(tmp_path / "p")
    predictor, patients = mm.load(tmp_path / "p"), read(*[("Epilepsy", "HP:0000001|HP:0099999|HP:0099998")] * 3)
    assert predictor.predict([[SEIZURE], [SPEECH]]) == ["epilepsy", "aphasia"] and not any(predictor.shots.values())
    assert predictor.predict(patients) == ["other"] * 3
    updated = predictor.update(patients)
    assert updated.predict(patients) == ["epilepsy"] * 3 and updated.shots["epilepsy"] == 3
    torch.testing.assert_close(updated.scores(patients), mm.adapt(patients, descriptions=profiles).scores(patients))


def test_from_the_command_line(metamed, tmp_path):
    write(tmp_path / "profiles.csv", f"disease,terms\nepilepsy,{SEIZURE}\naphasia,{SPEECH}\n")
    write(tmp_path / "new.csv", f"patient,terms\na,{SPEECH}\n")
    metamed("adapt", "--descriptions", "profiles.csv", "--ontology", write(tmp_path / "hp.obo", OBO), "--out", "p")
    assert "1,a,aphasia" in metamed("predict", "p", "new.csv", "--top", 2)
