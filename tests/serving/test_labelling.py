import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from served import TOKEN, Client, ward
from toys import first

import metamed as mm
from metamed.serving.labelling import Labelling, UnconfirmedError
from tasksets.reading.labelling_sheets import ID

pytestmark = pytest.mark.slow

POOL = ward(60, seed=1)


def labelling(sheet):
    predictor = mm.adapt(mm.Cohort.read(ward(6, noise=3)))
    return Labelling(predictor, predictor.read(POOL), sheet)


def truth(case):
    return POOL.set_index("patient").label[case["values"]["patient"]]


def test_the_predictor_improves_and_is_the_one_that_update_gives(tmp_path):
    session = labelling(tmp_path / "labels.csv")
    for _ in range(4):
        for name in session.state()["queue"][:6]:
            session.label(name, truth(session.case(name)).upper())
    state, sheet = session.state(), mm.Cohort.read(tmp_path / "labels.csv")
    assert state["labelled"] == len(sheet) == 24 and sheet.classes == ("flu", "gout", "well")
    assert all(now > first for first, now in state["progress"].values()) and len(state["progress"]) == 2, state[
        "progress"
    ]
    assert np.allclose(session.predictor.predict_proba(POOL), session.first.update(sheet).predict_proba(POOL))
    assert (tmp_path / "labels.csv").stat().st_mode & 0o077 == 0


def test_what_others_add_to_the_sheet_is_kept(tmp_path):
    session = labelling(sheet := tmp_path / "labels.csv")
    one, two, three, *_ = session.state()["queue"]
    session.label(one, "=new", new_class=True)
    assert "'=new" in sheet.read_text() and "=new" in session.predictor.classes
    by_hand = POOL[:1].assign(patient="other", fever=40.25)
    pd.concat([pd.read_csv(sheet).assign(remark="seen twice", label="gout"), by_hand]).to_csv(sheet, index=False)
    session.label(two, "flu")
    session.skip(three)
    assert not {one, two, three} & set((state := session.state())["queue"]) and not state["problem"]
    session.sheet.close()

    again = labelling(sheet)
    assert again.sheet.labels() == {one: "gout", two: "flu"}
    assert [again.label(name, None, replaces=label) for name, label in again.sheet.labels().items()] == [None] * 2
    assert again.predictor is again.first and pd.read_csv(sheet).set_index(ID).remark[one] == "seen twice"
    assert mm.Cohort.read(sheet).labelled().source.features([0, 1, 2]).fever.isin([40.25]).sum() == 1


def test_no_label_is_replaced_or_invented_unasked(tmp_path):
    session = labelling(tmp_path / "labels.csv")
    mine, theirs = session.reserve("me"), session.reserve("they")
    assert mine != theirs and not {mine, theirs} & set(session.state()["queue"])
    session.label(mine, "flu")
    for label, replaces in [("gout", None), (None, "gout")]:
        with pytest.raises(UnconfirmedError, match='"flu"'):
            session.label(mine, label, replaces)
    with pytest.raises(UnconfirmedError) as asked:
        session.label(theirs, "goutt")
    with pytest.raises(mm.InputError, match="skip"):
        session.label(theirs, "Unknown", new_class=True)
    assert asked.value.similar == ["gout"] and session.sheet.labels() == {mine: "flu"}
    session.release("they")
    assert session.reserve("me") == theirs


@pytest.mark.parametrize("restarted", [False, True])
def test_an_older_copy_from_a_spreadsheet_loses_nothing(tmp_path, restarted):
    session = labelling(sheet := tmp_path / "labels.csv")
    one, two, three, four, *_ = session.state()["queue"]
    session.label(one, "flu")
    session.label(two, "flu")
    opened = pd.read_csv(sheet)
    session.label(two, "gout", replaces="flu")
    session.label(three, "well")
    opened.assign(label=["well", "flu"]).to_csv(sheet, sep=";", decimal=",", index=False)
    if restarted:
        session.sheet.close()
        session = labelling(sheet)
    session.label(four, "flu")
    assert "2 labels" in session.state()["problem"]
    found = pd.read_csv(sheet).set_index(ID)
    assert found.label.to_dict() == {one: "well", two: "gout", three: "well", four: "flu"}
    assert found.fever.tolist() == POOL.set_index("patient").fever[found.patient].tolist()


def test_a_second_round_after_the_pool_was_renamed(metamed, lesions):
    support, rest = first(lesions.split(classes=["plain", "ringed"])[1], 4)
    Path("unread").mkdir()
    for row in rest.rows[:4]:
        shutil.copy(rest.source.locations[row], "unread")
    (predictor := mm.adapt(support, encoder=mm.Pretrained("test_vit", weights=False, trainable=False))).save(
        "p.safetensors"
    )
    session = Labelling(predictor, predictor.read("unread"), Path("labels.csv"))
    one, two, *others = session.state()["queue"]
    session.label(one, "plain")
    session.label(two, "pinged", new_class=True)
    Path("unread").rename("read")
    shutil.copytree("read", "lookalike", copy_function=lambda _, to: shutil.copy(support.source.locations[0], to))

    assert "pinged: 1 example, and new" in metamed("update", "p.safetensors", "labels.csv", "--out", "q")
    updated = mm.load("q")
    assert set(Labelling(updated, updated.read("read"), Path("again.csv")).state()["queue"]) == set(others)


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
            with pytest.raises(mm.InputError, match="Another server"):
                labelling(tmp_path / "p-labels.csv")
            with Client(re.fullmatch(rf"  (http://127.0.0.1:\d+)/#token={TOKEN}\n", link)[1]) as client:
                name = client.get("/v1/labelling").json()["queue"][0]
                assert client.put(f"/v1/labelling/cases/{name}/label", json={"label": " "}).status_code == 422
                assert client.put(f"/v1/labelling/cases/{name}/label", json={"label": "flu"}).json() == "flu"
        finally:
            server.kill()
    assert labelling(tmp_path / "p-labels.csv").sheet.labels() == {name: "flu"} and file.read_bytes() == saved
