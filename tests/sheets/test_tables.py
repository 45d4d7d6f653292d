import numpy as np
import pandas as pd
import pytest
from cohort_files import values, write
from hypothesis import given
from hypothesis import strategies as st

import metamed as mm
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.sheets.values import Cells


@pytest.fixture
def column(tmp_path):
    def read(cells, separator=",", name="x", **options):
        lines = [f"label{separator}{name}", *(f'a{separator}"{cell}"' for cell in cells)]
        return values(Cohort.read(write(tmp_path / "a.csv", "\n".join(lines)), **options).source.frame[name])

    return read


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2.5", "1e3", ""], [1, -2.5, 1000, None]),
        (["1.234", "2"], [1.234, 2]),
        (["1,5", "1.234", "1.234,5"], [1.5, 1234, 1234.5]),
        (["250.000", "1.310", "2,5"], [250_000, 1310, 2.5]),
        (["250.000", "2.5"], [250, 2.5]),
        (["60%", "7,5 %", "62"], [60, 7.5, 62]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1\u00a0234,5", "\u22123", "+.5"], [1234.5, -3, 0.5]),
        (["40", "NA", "?", "#DIV/0!", "-", "unknown"], [40, *[None] * 5]),
        (["Yes", "no", "TRUE", "n/a"], [1, 0, 1, None]),
        (["1970-01-02", "1970-01-01 12:00", "1970-01-01T06:00:00+06:00"], [1, 0.5, 0]),
        (["13/01/1970", "02/01/1970"], [12, 1]),
        (["1/13/1970", "2/1/1970 12:00 PM"], [12, 31.5]),
        (["02.01.1970"], [1]),
        (["2 Jan 1970", "January 3, 1970", "1970/1/4"], [1, 2, 3]),
        (["Male", "male ", "None", "NA"], ["male", "male", "none", None]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["1", "2", "3a", "2"], ["1", "2", "3a", "2"]),
        (["250.1", "401", "V45.1"], ["250.1", "401", "v45.1"]),
        (["+", "-", "++"], ["+", "-", "++"]),
        (["63", "<5", "< 0,5", ">1000", "≥90", "<=3"], [63, 2.5, 0.25, 1100, 90, 3]),
        (["120", "< LDL", "< LDL", "Not detected", "<LLOQ"], [120, 0, 0, 0, 0]),
        (["<18", "18-40", ">65"], ["<18", "18-40", ">65"]),
        (["<5", ">5"], ["<5", ">5"]),
        (["2", ".a", "4", ".B", "._", "."], [2, None, 4, None, None, None]),
        (["left", ".", ".z"], ["left", None, None]),
        (["02JAN1970", "3feb1970:12:00:00"], [1, 33.5]),
        (["45877984", "45877985", "8507"], ["45877984", "45877985", "8507"]),
        (["45877984", "123456789"], [45877984, 123456789]),
        (["yes", "no", "former"], ["yes", "no", "former"]),
    ],
)
def test_cells_read_as_what_they_mean(column, cells, expected):
    assert column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["63", "70", "about 50"], 'Row 4 .* "about 50" in "x"'),
        (["1", "2"] * 20 + ["l"], 'Row 42 .* "l"'),
        (["63", "70", "81", "95", *["haemolysed"] * 9], 'Row 6 .* "haemolysed"'),
        ([*map(str, range(12)), "refused"], '"refused"'),
        (["27OCT20"], "century"),
        (["60%", "0.62"], "Row 3 .* share or a percentage"),
        (["63.5", "inf"], '"inf"'),
        (["1,234", "12"], 'Row 2 .* decimal="comma"'),
        (["01/02/2024", "03/03/2024"], 'Row 2 .* dates="day-first"'),
        (["13/02/2024", "02/13/2024"], "day or the month"),
        (["01/02/24"], "century"),
        (["2024-01-02", "2024-13-01"], 'Row 3 .* "2024-13-01"'),
        (["2024-01-02", "2024-01-03", "soon"], '"soon"'),
    ],
)
def test_cells_in_doubt_are_refused(column, cells, message):
    with pytest.raises(InputError, match=message):
        column(cells)


def test_digits_of_another_script_are_refused_by_their_row(column):
    with pytest.raises(InputError, match=r"Row 3 .* where a number should be"):
        column(["7", "\u0661\u0662"])


def test_options_settle_the_doubt(column):
    with pytest.raises(InputError, match="decimal="):
        column(["1.234"], ";")
    assert column(["1.234"], ";", decimal="comma") == [1234]
    assert column(["250.000", "98.000"], ";", decimal="comma") == [250_000, 98_000]
    assert column(["1.234"], ";", decimal="point") == [1.234]
    assert column(["02/01/1970"], dates="day-first") == [1]
    assert column(["02/01/1970"], dates="month-first") == [31]
    assert column(["1", "2.0"], categories="x") == ["1", "2"]


def test_other_columns_settle_the_doubt(tmp_path):
    frame = Cohort.read(write(tmp_path / "a.csv", "a;b;c;d\n1.234;2,5;02/01/1970;31/01/1970\n")).source.frame
    assert frame.iloc[0].tolist() == [1234, 2.5, 1, 30]


def test_dates_written_as_numbers(column):
    assert column(["20240131"], name="StudyDate") == column(["45322"], name="scan date") == column(["2024-01-31"])


def test_timestamps_are_days_in_any_time_zone():
    born = pd.to_datetime(["1970-01-02", "1970-01-03"], utc=True).tz_convert("Africa/Monrovia")  # 44 min 30 s behind.
    assert values(Cohort.read(pd.DataFrame({"born": born, "label": ["a", "b"]})).source.frame.born) == [1, 2]


@pytest.mark.slow
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_numbers_come_back_exactly(numbers):
    assert Cohort.read(pd.DataFrame({"x": list(map(repr, numbers))})).source.frame["x"].tolist() == numbers


def test_identifiers_are_no_features():
    rng, count = np.random.default_rng(0), 60
    person = np.arange(count) // 2
    frame = pd.DataFrame(
        {
            "patient": [f"p{i}" for i in person],
            "label": rng.choice(["a", "b"], count),
            "visit_id": rng.integers(0, 3, count),
            "Surname": rng.choice(["Ng", "Roy"], count),
            "counter": np.arange(count) + 100,
            "chart": rng.integers(10**7, 10**8, count // 2)[person],
            "code": [f"x-{i}" for i in person],
            "lipid": rng.normal(size=count),
            "age": rng.integers(20, 80, count // 2)[person],
            "platelets": rng.permutation(300)[:count] * 1000 + 100_000,
            "ward": pd.Categorical(rng.integers(1, 4, count)),
        }
    )
    cohort = Cohort.read(frame)
    assert cohort.source.columns == {"lipid": "number", "age": "number", "platelets": "number", "ward": "category"}
    assert '"visit_id", "Surname", "counter", "chart", "code"' in cohort.reading.notes[0]
    assert list(Cohort.read(frame, ignore=["age", "ward"]).source.frame) == ["lipid", "platelets"]
    assert list(Cohort.read(frame, features=["counter", "Age"]).source.frame) == ["counter", "age"]
    for column in ("label", "patient"):
        with pytest.raises(InputError, match=f'"{column}"'):
            Cohort.read(frame, features=[column, "age"])


@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("count", [2, 6, 12])
def test_names_numbers_and_notes_are_no_features_however_few_the_rows(count, visits):
    people = pd.DataFrame(
        {
            "patient": range(count),
            "Pt name": [f"x{i}" for i in range(count)],
            "Remarks": ["ask again", *[None] * (count - 1)],
            "ref": [f"RX{4400 + i}" for i in range(count)],
            "contact": [f"{i}@example.org" for i in range(count)],
            "story": [f"came in on day {i} with a cough" for i in range(count)],
            "skin": np.resize(["dry", "very oily", "burnt"], count),
            "icd": np.resize(["I21.4", "E11.9"], count),
            "note": np.arange(count) % 3,
        }
    )
    assert list(Cohort.read(pd.concat([people] * visits)).source.frame) == ["skin", "icd", "note"]


def test_text_that_differs_in_every_row_is_kept_only_for_want_of_anything_else():
    frame = pd.DataFrame({"ward": [f"ward {letter}" for letter in "abcdefghijkl"]})
    assert list(Cohort.read(frame).source.frame) == ["ward"]
    assert list(Cohort.read(frame.assign(age=50)).source.frame) == ["age"]
    assert list(Cohort.read(pd.DataFrame({"who": ["Ann Lee", "Bo Ek", "Cy Ng", "Di Oz"], "x": 1})).source.frame) == [
        "x"
    ]


@pytest.mark.parametrize("name", ["Study ID", "Hospital No", "case_number", "ID", "anything"])
def test_ids_under_other_names_keep_their_rows_together(name):
    frame = pd.DataFrame({name: ["A1001", "A1002", "A1001", "A1003"], "x": [1, 2, 3, 4]})
    cohort = Cohort.read(frame)
    assert (cohort.units.tolist(), list(cohort.source.frame)) == ([0, 1, 0, 2], ["x"])
    assert not cohort.reading.patients_known
    assert Cohort.read(frame, patient="each-row").units.tolist() == [0, 1, 2, 3]
    assert Cohort.read(frame.assign(patient=list("pqrr"))).units.tolist() == [0, 1, 2, 2]


CELLS = ["", "NA", "-", "1", "07", "-2.5", "2,5", "1.234", "1,234", "250.000", "1e3", "5%", "yes", "No", "dry", "3a"]


@pytest.mark.slow
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), min_size=1, max_size=3),
    st.sampled_from([",", ";", ""]),
    st.sampled_from([None, "point", "comma"]),
    st.sampled_from([None, "number", "category"]),
)
def test_columns_read_at_once_equal_those_read_one_by_one(columns, separator, decimal, wanted):
    frame = pd.DataFrame(dict(zip("abc", columns, strict=False)), dtype="str")
    cells = Cells(frame.where(frame != ""), separator=separator, decimal=decimal)

    def outcome(read):
        try:
            return {name: values(column) for name, column in read().items()}
        except InputError:
            return "refused"

    assert outcome(lambda: cells.typed(dict.fromkeys(frame, wanted))) == outcome(
        lambda: {name: pd.Series(column) for name, column in cells._other_columns(dict.fromkeys(frame, wanted))}
    )


def test_a_short_sheet_gives_the_columns_in_the_types_of_training(tmp_path):
    wanted = {"grade": "category", "smoker": "category", "crp": "number", "Blood group": "category"}
    text = "label,blood_group,crp,smoker,grade\nflu,,,Yes,1\ngout,,,no,2.0\n"
    source = Cohort.read(write(tmp_path / "a.csv", text)).source
    for rows in (source.select(np.array([1]), wanted), source.take(np.array([1])).select(np.array([0]), wanted)):
        assert values(rows.iloc[0]) == ["2", "no", None, None]
        assert rows.dtypes.astype(str).tolist() == ["str", "str", "float64", "str"]
    with pytest.raises(InputError, match='columns "age", "label"'):
        source.select(np.array([0]), {"age": "number", "crp": "number", "label": "category"})


def test_the_heart_table(data):
    cohort = Cohort.read(data / "heart-4sites/heart.csv")
    truth = pd.read_csv(data / "heart-4sites/heart.csv")
    assert cohort.source.frame.equals(truth.iloc[:, 3:].astype(float))
    assert cohort.units.max() + 1 == 918


def test_a_note_says_how_a_limit_was_read():
    (note,) = Cohort.read(pd.DataFrame({"crp": ["12", "<5"], "label": ["a", "b"]})).reading.notes
    assert '"crp", "<5" was read as 2.5' in note
    visits = pd.DataFrame({"patient": ["a", "a"], "label": [1, 2], "time": ["<5", "20"]})
    assert len(Cohort.read(visits, label_type="number").reading.notes) == 1


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Yes", "Yes", "y", "No", "No", "N", "1", "."], ["Yes"] * 3 + ["No"] * 3 + ["Yes", None]),
        (["positive", "positive", "POS", "neg", "equivocal"], ["positive"] * 3 + ["neg", "equivocal"]),
        (["N", "V", "1", "0", "yes"], ["N", "V", "1", "0", "yes"]),
    ],
)
def test_short_forms_of_a_label_are_one_class(labels, expected):
    assert values(Cohort.read(pd.DataFrame({"label": labels, "x": 1.5})).table.label) == expected


def test_an_initial_beside_its_word_is_noted():
    cohort = Cohort.read(pd.DataFrame({"label": ["M", "Malignant", "benign"], "x": 1.5}))
    assert len(cohort.classes) == 3 and '"M" and "Malignant"' in cohort.reading.notes[0]


def test_a_duration_up_to_a_date_is_never_read_as_excels_days():
    frame = pd.DataFrame({"days since index date": [10, 4000, 20, 3500], "label": list("aabb")})
    cohort = mm.Cohort.read(frame, patient="each-row")
    assert mm.adapt(cohort).read(frame[1:2]).source.frame.iloc[0, 0] == cohort.source.frame.iloc[1, 0] == 4000
