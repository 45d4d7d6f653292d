import numpy as np
import pandas as pd
import pytest
from PIL import Image

import metamed as mm
from tasksets.audit import leaking_columns


def from_sheet(labels, tmp_path):
    (file := tmp_path / "a.csv").write_text("label,x\n" + "".join(f"{each},{i}\n" for i, each in enumerate(labels)))
    return mm.Cohort.read(file)


def from_folders(labels, tmp_path):
    for i, name in enumerate(labels):
        (folder := tmp_path / name.replace("/", "").replace("?", "null")).mkdir(exist_ok=True)
        Image.new("L", (8, 8), i).save(folder / f"{i}.png")
    return mm.Cohort.read(tmp_path)


WAYS = {
    "sheet": from_sheet,
    "folders": from_folders,
    "with_labels": lambda labels, _: mm.Cohort.from_arrays(np.eye(len(labels))).with_labels(labels),
    "arrays": lambda labels, _: mm.Cohort.from_arrays(np.eye(len(labels)), labels),
    "raters": lambda labels, _: mm.Cohort.read(pd.DataFrame({"a": labels, "b": labels, "x": 1.5}), raters=["a", "b"]),
    "findings": lambda labels, _: mm.Cohort.from_arrays(np.eye(len(labels)), labels, label_type="multilabel"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_placeholder_is_no_label_however_the_cohort_is_made(way, tmp_path):
    cohort = WAYS[way](["flu", "N/A", "gout", "Unknown", "?", "-", "not available", "flu"], tmp_path)
    assert cohort.classes == ("flu", "gout") and (len(cohort), len(cohort.labelled())) == (8, 3)


def test_a_result_of_nothing_is_a_class(tmp_path):
    cohort = from_sheet(["None", "+", "-", "NA", "nasal"], tmp_path)
    assert cohort.classes == ("+", "-", "None", "nasal")
    assert 'Taken for no label: "NA"' in " ".join(cohort.reading.notes)


def test_a_pending_number_is_no_label():
    frame = pd.DataFrame({"label": ["-1.5", "pending", "2", "N/A"], "x": [1, 2, 3, 4]})
    assert mm.Cohort.read(frame, label_type="number").labelled().table.label.astype(float).tolist() == [-1.5, 2]


def test_a_column_that_states_one_finding_gives_the_label_away():
    rng = np.random.default_rng(0)
    y = rng.random((200, 3)) < 0.5
    labels = ["|".join(np.compress(row, ["a", "b", "c"])) or "none" for row in y]
    frame = pd.DataFrame({"label": labels, "treated": y[:, 1] * 1, "age": rng.normal(size=200)})
    assert leaking_columns(mm.Cohort.read(frame, label_type="multilabel")) == {
        "treated": 'it tells which rows have "b"'
    }


@pytest.mark.parametrize("sampler", [mm.ClassEpisodes, mm.OrganEpisodes, mm.PatientEpisodes])
def test_a_sampler_refuses_labels_of_another_type(sampler):
    with pytest.raises(mm.InputError, match='these are "multilabel"'):
        sampler(mm.Cohort.from_arrays(np.eye(12), ["a|b", "a", "b"] * 4, label_type="multilabel"))
