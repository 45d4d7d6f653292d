import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from served import TOKEN, Client, ward

import metamed as mm
from metamed.serving.labelling import Labelling
from tasksets.reading.labelling_sheets import ID

POOL = ward(60, seed=1)


def labelling(sheet):
    predictor = mm.adapt(mm.Cohort.read(ward(6, noise=3)))
    return Labelling(predictor, predictor.read(POOL), sheet)


def truth(case):
    return POOL.set_index("patient").label[case["values"]["patient"]]


def test_the_predictor_improves_and_is_the_one_that_update_gives(tmp_path):
    session = labelling(tmp_path / "labels.csv")
    for _ in range(4):
        for name in session.state()["queue"]:
            session.label(name, truth(session.case(name)).upper())
    state, sheet = session.state(), mm.Cohort.read(tmp_path / "labels.csv")
    assert state["labelled"] == len(sheet) == 24 and sheet.classes == ("flu", "gout", "well")
    assert all(now > first for first, now in state["progress"].values()) and len(state["progress"]) == 2, state[
        "progress"
    ]
    assert np.allclose(session.predictor.predict_proba(POOL), session.first.update(sheet).predict_proba(POOL))
    assert (tmp_path / "labels.csv").stat().st_mode & 0o077 == 0


def test_undo_skip_and_what_others_add_to_the_sheet(tmp_path):
    session = labelling(sheet := tmp_path / "labels.csv")
    one, two, three, *_ = session.state()["queue"]
    session.label(one, "=new")
    assert "'=new" in sheet.read_text() and "=new" in session.predictor.classes
    with pytest.raises(mm.InputError, match="gout"):
        session.label(two, "goutt")
    pd.read_csv(sheet).assign(remark="seen twice").to_csv(sheet, index=False)
    session.label(two, "flu")
    session.skip(three)
    assert not {one, two, three} & set(session.state()["queue"])

    again = labelling(sheet)
    assert [again.undo(), again.undo(), again.undo()] == [two, one, None] and again.state()["queue"][:2] == [one, two]
    assert again.predictor is again.first and pd.read_csv(sheet).set_index(ID).remark[one] == "seen twice"


def test_another_file_is_not_written_over(tmp_path):
    POOL.to_csv(tmp_path / "pool.csv", index=False)
    with pytest.raises(mm.InputError, match="would be lost"):
        labelling(tmp_path / "pool.csv")


def test_a_kill_loses_no_label(tmp_path):
    mm.adapt(mm.Cohort.read(ward(6))).save(file := tmp_path / "p.safetensors")
    POOL.to_csv(tmp_path / "pool.csv", index=False)
    saved, command = file.read_bytes(), [sys.executable, "-m", "metamed", "serve", file, "--port", "0"]
    options = {"cwd": tmp_path, "env": os.environ | {"METAMED_TOKEN": TOKEN}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--pool", "pool.csv"], **options) as server:
        try:
            link = next(line for line in server.stdout if "http" in line)
            with Client(re.fullmatch(rf"  (http://127.0.0.1:\d+)/#token={TOKEN}\n", link)[1]) as client:
                name = client.get("/v1/labelling").json()["queue"][0]
                assert client.put(f"/v1/labelling/cases/{name}/label", json={"label": " "}).status_code == 422
                assert client.put(f"/v1/labelling/cases/{name}/label", json={"label": "flu"}).json() == "flu"
        finally:
            server.kill()
    assert labelling(tmp_path / "p-labels.csv").undo() == name and file.read_bytes() == saved
