import io
import json
import random
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from cohort_files import observed, packet, pictures, values, write, write_json
from PIL import Image

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import Schema
from tasksets.inputs.nested.bags import BagSchema
from tasksets.inputs.nested.questions import QuestionSchema
from tasksets.inputs.pictures import ArraySchema, PictureSchema
from tasksets.inputs.table import TableSchema
from tasksets.inputs.terms import TermsSchema
from tasksets.reading.inputs import read_inputs

COLUMNS = {"age": "number", "ward": "category", "crp": "number"}
PICTURES = PictureSchema()


def test_a_cohort_is_taken_as_it_is():
    cohort = Cohort.from_arrays(np.eye(2))
    assert read_inputs(cohort, ArraySchema([2])) is cohort


def test_paths_keep_their_order_and_repeats(tmp_path):
    z, *_ = pictures(tmp_path, "z.png", "more/b.png", "more/a.png")
    sheet = write(tmp_path / "a.csv", "path,class,diagnosis,patient\nz.png,x,y,\nz.png,y,x,p1\n")
    cohort = read_inputs([str(z), tmp_path / "more", sheet, z], PICTURES)
    assert [Path(path).stem for path in cohort.table.path] == ["z", "a", "b", "z", "z", "z"]
    assert [path.stem for path in cohort.source.locations] == ["z", "a", "b", "z", "z", "z"]
    assert (cohort.classes, cohort.table.patient[4]) == ((), "p1")
    assert len(read_inputs(z, PICTURES)) == len(read_inputs(pd.Series([z]), PICTURES)) == 1
    with pytest.raises(InputError, match=r'"no\.png", "nor\.png"'):
        read_inputs(["no.png", "nor.png"], PICTURES)
    among_others = read_inputs(["no.png", z, "nor.png"], PICTURES)  # So that a batch can answer the rest.
    with pytest.raises(InputError, match=r'(?s)no\.png" does not exist.*nor\.png" does not exist'):
        among_others.source.keys(among_others.rows)


def test_a_sheet_of_one_column(tmp_path):
    pictures(tmp_path, "a, b.png")
    assert len(read_inputs(write(tmp_path / "a.csv", "file\na, b.png\n"), PICTURES)) == 1
    assert len(read_inputs(pd.DataFrame({"file": [str(tmp_path / "a, b.png")], "read": ["normal"]}), PICTURES)) == 1


def test_arrays_and_pil_pictures():
    assert read_inputs(np.zeros((3, 1, 8, 8)), PICTURES).source.frames(2).shape == (1, 8, 8, 1)
    red = Image.new("RGB", (4, 6), "red")
    source = read_inputs([red.convert("P"), red.convert("CMYK"), np.zeros((8, 8))], PICTURES).source
    assert source.frames(0)[0, 0, 0].tolist() == source.frames(1)[0, 0, 0].tolist() == [1, 0, 0]
    assert source.frames(2).shape == (1, 8, 8, 1)


@pytest.mark.parametrize(
    ("x", "kind", "message"),
    [
        ([], "picture", "no inputs"),
        (np.zeros((8, 8, 3)), "picture", "in a list"),
        (np.zeros(3), "array", "in a list"),
        ([np.zeros((2, 2)), np.full((3, 3), np.nan)], "picture", "Input 1"),
        (["a.png", np.zeros((2, 2))], "picture", "mix"),
        (pd.DataFrame({"age": [1]}), "picture", "no column of files"),
        (np.zeros((1, 3)), "table", "by name"),
        ({"age": 1}, "table", 'columns "ward", "crp"'),
        ({"age": "old", "ward": "a", "crp": 1}, "table", 'Row 0 .* "old" in "age"'),
        (pd.DataFrame({"age": [1]}), "terms", 'column "terms"'),
    ],
)
def test_unfit_inputs(x, kind, message):
    with pytest.raises(InputError, match=message):
        read_inputs(
            x,
            {"picture": PICTURES, "array": ArraySchema([3]), "table": TableSchema(COLUMNS), "terms": TermsSchema()}[
                kind
            ],
        )


def test_one_row_reads_as_in_training(tmp_path):
    sheet = write(tmp_path / "a.csv", "Today's patients\nCRP;notes;Ward;Age;MRN\n;01/02/03;01;40,5;007\n")
    row = {"ward": "01", "age": 40.5, "crp": None}
    for x in (sheet, row, [row], pd.DataFrame([row]), pd.Series(row)):
        cohort = read_inputs(x, TableSchema(COLUMNS))
        assert values(cohort.source.select(cohort.rows, COLUMNS).iloc[0]) == [40.5, "01", None]
    assert values(read_inputs([sheet, sheet], TableSchema(COLUMNS)).table.patient) == ["007", "007"]


def test_terms(tmp_path):
    one, two = "HP:0000001", "HP:0000002"
    file = write_json(tmp_path / "packets/a.json", packet("a", "Dravet", [one], [two]))
    sheet = write(tmp_path / "a.csv", f"seen\n{one}|{two}\n{two}|{one}\n")
    for x, expected in [
        ([[one, two], [], {two}], [(one, two), (), (two,)]),
        ([one, two], [(one, two)]),
        ([f"{one}|{two}", two], [(one, two), (two,)]),
        ([file, sheet, str(file.parent)], [(one,), (one, two), (two, one), (one,)]),
    ]:
        assert observed(read_inputs(x, TermsSchema("seen"))) == expected
    assert read_inputs(file, TermsSchema()).table[["patient", "path"]].iloc[0].tolist() == ["a", str(file)]


@pytest.mark.parametrize(
    ("trained", "given", "refused"),
    [
        (None, (3, 8, 8), True),
        ([3, 8, 8], (3, 8, 8), True),
        ([3, 8, 8], (3, 9, 9), True),
        ([8, 8], (8, 8, 3), True),
        ([2, 8, 8, 1], (2, 8, 8, 1), True),
        ([8, 8], (3, 8, 8), False),
        ([3, 8, 8], (5, 8, 8), False),
        ([8, 3], (3, 9, 3), False),
        ([3], (3, 3), False),
    ],
)
def test_one_bare_input_is_no_batch(trained, given, refused):
    schema = ArraySchema(trained) if trained else PICTURES
    with pytest.raises(InputError, match="in a list") if refused else nullcontext():
        assert len(read_inputs(np.zeros(given), schema)) == given[0]


def test_open_files_are_read_as_files_and_leave_nothing_behind(tmp_path):
    (path,) = pictures(tmp_path, "a.png")
    upload, expected = io.BytesIO(path.read_bytes()), read_inputs(path, PICTURES).source.frames(0)
    for x in (upload, [upload, path.read_bytes()]):
        source = read_inputs(x, PICTURES).source.take(np.array([-1]))
        assert np.array_equal(source.frames(0), expected)
    copy = source.locations[0]
    del source
    assert not copy.exists()


def test_a_dataset_with_a_random_transform_keeps_its_keys():
    class Noisy:
        def __len__(self):
            return 2

        def __getitem__(self, row):
            return torch.rand(4) + np.random.rand() + random.random() + row, row

    source, rows = Cohort.from_dataset(Noisy()).source, np.arange(2)
    state = torch.get_rng_state()
    assert source.keys(rows) == source.keys(rows) and len(set(source.keys(rows))) == 2
    assert state.equal(torch.get_rng_state()) and not np.array_equal(source.stack(rows), source.stack(rows))


@pytest.mark.parametrize(
    "schema",
    [
        PICTURES,
        ArraySchema([2]),
        TermsSchema("hpo"),
        QuestionSchema(ArraySchema([3, 4, 4])),
        BagSchema("slide", TableSchema(COLUMNS)),
    ],
)
def test_a_schema_survives_json(schema):
    again = Schema.from_json(json.loads(json.dumps(schema.to_json())))
    assert (type(again), vars(again)) == (type(schema), vars(schema))


def test_one_name_stands_for_a_list_as_in_reading_a_cohort():
    frame = pd.DataFrame({"terms": ["HP:0000002"], "excluded_terms": ["HP:0000002"]})
    assert observed(read_inputs(frame, TermsSchema(), ignore="excluded_terms")) == [("HP:0000002",)]


def test_what_is_no_table_or_list_of_terms_is_refused():
    with pytest.raises(InputError, match="differ in length"):
        read_inputs({"age": [40, 50], "ward": ["a"], "crp": 1}, TableSchema(COLUMNS))
    with pytest.raises(InputError, match='"1250" among its terms'):
        read_inputs([1250], TermsSchema())
