import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohort_files import pictures, values
from hypothesis import given
from hypothesis import strategies as st

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

ROWS = st.lists(st.tuples(*[st.integers(0, most) for most in (2, 9, 9, 2, 20)]), min_size=1, max_size=25)


@pytest.mark.slow
@given(ROWS, st.sampled_from(["label", "site"]))
def test_no_patient_group_or_input_is_on_both_sides(rows, by):
    names = ["label", "patient", "group", "site", "input"]
    frame = pd.DataFrame(rows, columns=names)
    frame["terms"] = [[f"HP:{seed:04}{term:03}" for term in range(10)] for seed in frame["input"]]
    cohort = Cohort.read(frame)
    rest, named = cohort.split(**{"classes" if by == "label" else "sites": [frame[by][0]]})
    assert len(named) == (frame[by] == frame[by][0]).sum()
    for name in ("patient", "group", "input", by):
        assert not set(rest.column(name)) & set(named.column(name))


def test_a_copy_under_another_name_stays_on_one_side(tmp_path):
    first, *_ = pictures(tmp_path, "flu/1.png", "flu/2.png", "gout/3.png")
    (tmp_path / "gout/4.png").write_bytes(first.read_bytes())
    rest, named = Cohort.read(tmp_path).split(classes="gout")
    assert (values(rest.table.path), len(named)) == ([str(tmp_path / "flu/2.png")], 2)


@pytest.fixture
def cohort():
    return Cohort.read(pd.DataFrame({"label": ["a", None, "b"], "patient": ["p", "q", "r"], "x": [1.5, 2.5, 3.5]}))


def test_the_table_is_text_and_never_changes(cohort):
    table = cohort.table
    assert table.dtypes.astype(str).tolist() == ["str"] * 4 + ["float64"]
    assert (values(table.site), values(table.group)) == ([None] * 3, ["p", "q", "r"])
    table.loc[0, "label"] = "changed"
    column = cohort.column("label")
    column[0] = "changed"
    assert values(cohort.table.label) == values(cohort.column("label")) == ["a", None, "b"]


def test_take_and_without_labels(cohort):
    assert values(cohort.take([2, 0, 2]).take([1, 2]).table.patient) == ["p", "r"]
    assert values(cohort.labelled().column("label")) == ["a", "b"]
    assert len(cohort.take([]).without_labels().table) == 0
    bare = cohort.without_labels().take([2, 0])
    for each in (bare, pickle.loads(pickle.dumps(bare))):
        assert (each.classes, values(each.table.label), each.table.label.dtype) == ((), [None, None], "str")
        assert each.source.select(each.rows, {"x": "number"})["x"].tolist() == [3.5, 1.5]
    with pytest.raises(InputError, match="3 rows"):
        cohort.take([3])


def test_combined_sets_stay_distinct(tmp_path):
    pictures(tmp_path, "flu/1.png", "gout/2.png")
    files = Cohort.read(tmp_path)
    arrays = Cohort.from_arrays(np.random.default_rng(0).random((3, 4, 4)), ["flu"] * 3, patients=[1, 2, 3]).take(
        [2, 1]
    )
    both = Cohort.combine({"a": files, "b": arrays})
    assert both.table[["dataset", "label", "patient"]].to_numpy().tolist() == [
        ["a", "a/flu", "row a/0"],
        ["a", "a/gout", "row a/1"],
        ["b", "b/flu", "b/3"],
        ["b", "b/flu", "b/2"],
    ]
    assert (both.kind, both.reading.patients_known) == ("picture", False)
    assert both.identities == files.identities + arrays.identities
    assert np.array_equal(both.source.take(np.array([3, 0])).frames(0), arrays.source.frames(1))


def test_what_combines(cohort):
    vectors = Cohort.from_arrays(np.eye(2))
    twice = Cohort.combine({"a": vectors, "b": vectors})
    assert (twice.kind, twice.source.stack(np.array([3, 0])).tolist()) == ("array", [[0, 1], [1, 0]])
    assert Cohort.combine({"a": cohort.take([2]), "b": cohort}).source.frame["x"].tolist() == [3.5, 1.5, 2.5, 3.5]
    for one, other, message in [
        (cohort, vectors, "cannot be combined"),
        (vectors, Cohort.from_arrays(np.eye(3)), "one length"),
        (cohort, Cohort.read(pd.DataFrame({"x": ["red"]})), 'differ in "x"'),
    ]:
        with pytest.raises(InputError, match=message):
            Cohort.combine({"a": one, "b": other})


@pytest.mark.parametrize(
    ("source", "message"), [("absent.csv", "absent.csv"), ("blodmnist", "bloodmnist"), ([1], "list")]
)
def test_a_source_that_is_none(source, message):
    with pytest.raises(InputError, match=message):
        Cohort.read(source)


@pytest.mark.slow
def test_reading_imports_nothing_heavy():
    code = "import sys, tasksets.audit, tasksets.catalog, tasksets.reading.inputs; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "metamed", "openpyxl", "pooch", "sklearn"} & set(loaded)


def test_spellings_of_a_patient_in_an_array_are_one_patient():
    inputs = np.random.default_rng(0).random((4, 2))
    assert Cohort.from_arrays(inputs, patients=["P1", "p1 ", "p2", "P1"]).units.tolist() == [0, 0, 1, 0]
    for patients in (["a", "b", " ", "c"], [None] * 4):
        with pytest.raises(InputError, match="has no patient"):
            Cohort.from_arrays(inputs, patients=patients)


def test_mistakes_in_the_arguments_are_named(tmp_path):
    a, b = map(str, pictures(tmp_path, "a.png", "b.png"))
    outlined = pd.DataFrame({"path": [a], "mask": [b], "age": [40]})
    np.savez(tmp_path / "few.npz", images=np.zeros((3, 6, 6)), labels=np.eye(3), classes=["flu", "gout"])
    faults = {
        "Masks need pictures alone": lambda: Cohort.read(outlined, features="age"),
        "pictures with questions": lambda: Cohort.read(outlined.assign(question="Where?")),
        "Name one column": lambda: Cohort.read(outlined, patient=["age", "path"]),
        "3 columns of labels": lambda: Cohort.read(tmp_path / "few.npz"),
        'no file or folder ""': lambda: Cohort.read(""),
        "no file or folder .a b": lambda: Cohort.read("a b" * 200),
        'times= has "May"': lambda: Cohort.from_arrays(np.eye(2), [0.5, 1], times=["1", "May"]),
        "differ in shape": lambda: Cohort.from_arrays(np.eye(2), [["flu"], ["flu", "gout"]]),
    }
    for message, read in faults.items():
        with pytest.raises(InputError, match=message):
            read()


def test_a_notebook_shows_counts_and_no_markup_of_the_user_s():
    labels = ["<b>flu</b>", "<b>flu</b>", "<b>flu</b>", "gout"]
    page = Cohort.from_arrays(np.eye(4), labels, patients=["ann", "ann", "bo", "cy"], sites=list("nnns"))._repr_html_()
    assert "<th>&lt;b&gt;flu&lt;/b&gt;</th><td>3</td><td>2</td>" in "".join(page.split())
    assert "<th>site</th>" in page and "ann" not in page
    assert "<table" not in Cohort.from_arrays(np.eye(2), [0.5, 1.5])._repr_html_()
