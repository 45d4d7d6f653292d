"""How inputs to predict are read."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from cohort_files import write

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.sequences.notes import NoteSchema
from tasksets.inputs.table import TableSchema
from tasksets.reading.inputs import read_inputs

LAB = TableSchema({"urate": "number"})


@pytest.mark.parametrize("value", ["6.125", 6.125])
def test_another_row_s_decimal_comma_changes_no_value(value, tmp_path):
    assert read_inputs({"urate": value}, LAB).source.frame.urate.tolist() == [6.125]
    for both in [{"urate": value}, {"urate": "5,5"}], write(tmp_path / "a.csv", f'urate,x\n{value},1\n"5,5",1\n'):
        with pytest.raises(InputError, match=r'"6\.125" in "urate", beside decimal commas'):
            read_inputs(both, LAB)
    assert read_inputs(both, LAB, decimal="comma").source.frame.urate.tolist() == [6125, 5.5]


def test_excel_days_are_a_date_whatever_the_other_rows_hold():
    schema, cells = TableSchema({"scan date": "number"}), ["45322", "20240131", "12"]
    assert read_inputs({"scan date": cells}, schema).source.frame["scan date"].tolist() == [19753, 19753, 12]
    assert read_inputs({"scan date": cells[0]}, schema).source.frame["scan date"].tolist() == [19753]


@pytest.mark.parametrize("option", ["label", "features", "ontology", "leads", "text", "bag", "files", "sheet", "kind"])
def test_an_option_that_cannot_apply_is_refused(option, tmp_path):
    with pytest.raises(InputError, match=f"{option}="):
        read_inputs(write(tmp_path / "a.csv", "urate,x\n5,1\n"), LAB, **{option: "x"})


def test_a_cohort_is_read_already():
    with pytest.raises(InputError, match="decimal="):
        read_inputs(read_inputs({"urate": 5}, LAB), LAB, decimal="comma")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_sheet_past_the_limit_is_refused(suffix, tmp_path):
    frame, file = pd.DataFrame({"urate": np.arange(70), "x": 1}), tmp_path / f"a.{suffix}"
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix](file, index=False)
    assert len(read_inputs(file, LAB, most_rows=70)) == 70
    for most in 69, 5:
        with pytest.raises(InputError, match=f"limit, which is {most}"):
            read_inputs(file, LAB, most_rows=most)


def test_rows_far_past_the_limit_are_never_parsed(tmp_path):
    with pytest.raises(InputError, match="limit"):
        read_inputs(write(tmp_path / "a.csv", "urate,x\n" + "5,1\n" * 200 + '"open'), LAB, most_rows=5)


def test_a_frame_in_many_blocks_gives_no_warning():
    frame = pd.concat([pd.Series([1.5, 2.5], name=f"x{i}") for i in range(120)], axis=1)
    frame = pd.concat([frame, pd.DataFrame({"patient": ["a", "b"], "sex": ["f", "m"], "label": ["u", "v"]})], axis=1)
    cohort = Cohort.read(frame)
    assert len(read_inputs([frame, frame], cohort.schema).with_column("site", "wxyz")) == 4
    assert len(cohort.without_labels().table) == len(cohort.with_labels(["v", "u"])) == 2


def test_each_note_is_a_file_or_text_by_itself(tmp_path):
    file, typed = str(write(tmp_path / "old note.txt", "Itchy rash")), "Très enroué depuis hier"
    cohort = read_inputs([file, unicodedata.normalize("NFD", typed), file], NoteSchema())
    assert cohort.source.items == ["Itchy rash", typed, "Itchy rash"]
    assert cohort.identifiers()["input"].tolist() == [file, "2", file]
    with pytest.raises(InputError, match="no file or folder"):
        read_inputs([typed, str(tmp_path / "notes of last week")], NoteSchema())


@pytest.mark.parametrize("blank", ["-", "#N/A", "pending"])
def test_1_and_0_join_yes_and_no_beside_a_missing_label(blank):
    cohort = Cohort.read(pd.DataFrame({"label": ["yes", "yes", "1", "no", "no", "0", blank], "urate": 5.5}))
    assert cohort.table.label.dropna().tolist() == ["yes"] * 3 + ["no"] * 3
