import csv
import datetime
import gc
import zipfile

import openpyxl
import pandas as pd
import pytest
from cohort_files import values, write
from hypothesis import given
from hypothesis import strategies as st

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.sheets import delimited, workbooks
from tasksets.sheets import sheet as sheets
from tasksets.sheets.sheet import as_text, read_sheet

CLEAN = "patient,label,weight\n007,flu,70.5\n7,None,81\n12,flu,\n"
SAME = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", "),
    "declared": "sep=;\n" + CLEAN.replace(",", ";"),
    "declared space": "sep= \n" + CLEAN.replace(",", " "),
    "title": "Ward 3, spring\n\nExported by,Ann,today\n" + CLEAN,
    "gaps": CLEAN.replace("\n", ",\n,,,\n"),
    "totals": CLEAN + "Total,,151.5\n",
    "appended": CLEAN.replace("12,", "patient,label,weight\n12,"),
    "padded": CLEAN.replace("flu", "flu\0\0"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "units": CLEAN.replace("weight\n", "weight\n,,kg\n"),
    "no units": CLEAN.replace("weight\n", "weight\n,,-\n"),
    "pandas index": ",patient,label,weight\n0,007,flu,70.5\n1,7,None,81\n2,12,flu,\n",
    "spellings": "Patient ID,Diagnosis,weight\n007,flu,70.5\n7,None,81\n12, Flu. ,\n",
}


def assert_clean(cohort):
    assert values(cohort.table.patient) == ["007", "7", "12"]
    assert values(cohort.table.label) == ["flu", "None", "flu"]
    assert {name: values(column) for name, column in cohort.source.frame.items()} == {"weight": [70.5, 81, None]}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAME)
def test_every_form_of_a_sheet_reads_alike(tmp_path, form):
    assert_clean(Cohort.read(write(tmp_path / "a.CSV", SAME[form])))


def test_dataframes_and_parquet_read_as_their_csv_does(tmp_path):
    frame = pd.DataFrame({"patient": ["007", "7", "12"], "label": ["flu", "None", "flu"], "weight": [70.5, 81, None]})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, frame.set_index("patient"), frame.set_axis([5, 5, 2]), tmp_path / "a.parquet"):
        assert_clean(Cohort.read(source))


def test_numeric_ids_keep_every_digit(tmp_path):
    frame = pd.DataFrame({"label": [1.0, None], "group": pd.array([2**60 + 1, None]), "x": [1, 2]})
    frame.to_parquet(tmp_path / "a.parquet")
    table = Cohort.read(tmp_path / "a.parquet").table
    assert values(table.label) == ["1", None]
    assert values(table.group) == [str(2**60 + 1), "row 1"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    file = write(tmp_path / "a.csv", "label,x\nlésion,1\n", encoding)
    with pytest.raises(InputError, match="encoding="):
        Cohort.read(file)
    assert Cohort.read(file, encoding=encoding).classes == ("lésion",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("label,x\n", "no rows"),
        ("label,x,x\na,1,2\n", 'two columns called "x"'),
        ("label,x\na,1\nb, c,2\n", "Row 3 .* beyond the last column"),
        ('label,x\n"a,1\nb,2\n', "Close every quote"),
        ('label,x\n"a,1\nb,2\nc",3\n', "Row 2 .* opens a quote"),
        ("label,x,y\na,1,2\nb,3,4\nc,5", "cut short in its last row, 4"),
        ("diagnosis,class,x\na,b,1\n", '"diagnosis", "class" could each be the label'),
        ("patient,mrn,x\na,1,1\na,2,1\n", "could each be the patient"),
        ("patient,label,x\na,b,1\n\n,b,2\n", 'no patient in "patient": 4'),
        ("patient,x\n2.03457E+11,1\n2.03457E+11,2\n", "Row 2 .* scientific notation"),
        ('Study ID;x\nA7;1\n"2,03457E+11";2\n', "Row 3 .* scientific notation"),
        ("patient,label,x\np,,soon\nq,a,63\nr,b,70\n", 'Row 2 .* "soon"'),
        ("a.png,flu\nb.png,gout\n", "Add a header"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Cohort.read(write(tmp_path / "a.csv", text))


def test_a_misspelled_column_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match='Did you mean "patient"'):
        Cohort.read(write(tmp_path / "a.csv", CLEAN), patient="pateint")


def test_rows_without_a_label_are_kept_and_counted(tmp_path):
    cohort = Cohort.read(write(tmp_path / "a.csv", "dx,x\nflu,1\n,2\n#N/A,3\nNA,4\n"))
    assert values(cohort.table.label) == ["flu", None, None, None]
    assert "3 rows with no label" in " ".join(cohort.reading.notes)
    assert "dx" not in cohort.without_labels().table


def test_a_class_called_total_is_no_row_of_totals(tmp_path):
    assert Cohort.read(write(tmp_path / "a.csv", "label,x\npartial,1\ntotal,2\n")).classes == ("partial", "total")


def test_the_site_is_still_found_when_it_is_the_group_too(tmp_path):
    table = Cohort.read(write(tmp_path / "a.csv", "label,site,x\na,n,1\nb,s,2\n"), group="site").table
    assert values(table.site) == values(table.group) == ["n", "s"]


def workbook(path, **pages):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in pages.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return book


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    day = datetime.datetime(1970, 1, 3)
    rows = [["Study"], [], ["patient", "label", "dose", "seen"], [7, "flu", 1.234, day], [None, None, "2,5", None]]
    book = workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=rows)
    book["data"]["A4"].number_format = "000"
    book["data"].merge_cells("A4:A5")
    book["data"].merge_cells("B4:B5")
    book["data"]["C5"] = 2
    book.save(tmp_path / "a.xlsx")
    cohort = Cohort.read(tmp_path / "a.xlsx")
    assert cohort.table[["patient", "label"]].to_numpy().tolist() == [["007", "flu"]] * 2
    assert values(cohort.source.frame["dose"]) == [1.234, 2]
    assert values(cohort.source.frame["seen"]) == [2, None]


def test_a_workbook_s_percentages_are_the_numbers_that_it_shows(tmp_path):
    forms = {"0%": 0.6, "0.0%": 0.075, "#,##0.00%;[Red]-0%": 1, '0"%"': 12, r"0\%": 13, "General": 62}
    book = workbook(tmp_path / "a.xlsx", data=[["label", "ki67"], *(["a", value] for value in forms.values())])
    for row, form in enumerate(forms, start=2):
        book["data"].cell(row, 2).number_format = form
    book.save(tmp_path / "a.xlsx")
    assert values(Cohort.read(tmp_path / "a.xlsx").source.frame["ki67"]) == [60, 7.5, 100, 12, 13, 62]


def test_an_id_too_long_for_excel_is_refused(tmp_path):
    workbook(tmp_path / "a.xlsx", data=[["patient", "x"], [1234567890123450000, 1]])
    with pytest.raises(InputError, match="rounded"):
        Cohort.read(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "header",
    [
        "patient,label,left,,right,,age\n,,near,far,near,far,",
        "patient,label,left,,right,,age\npatient,label,near,far,near,far,age",
        ",,left,,right,,\npatient,label,near,far,near,far,age",
        "Eye study\n\npatient,label,left,,right,,age\n,,near,far,near,far,years",
    ],
)
def test_a_header_of_two_rows(tmp_path, header):
    rows = "".join(f"p{row},a,1,2,3,4,5\n" for row in range(4))
    frame = Cohort.read(write(tmp_path / "a.csv", f"{header}\n{rows}")).source.frame
    assert list(frame) == ["left near", "left far", "right near", "right far", "age"]
    assert frame.to_numpy().tolist() == [[1, 2, 3, 4, 5]] * 4


def test_a_first_row_with_gaps_is_no_header(tmp_path):
    text = "skin,age,crp\ndry,,-\ndry,40,1\noily,50,2\n"
    assert values(Cohort.read(write(tmp_path / "a.csv", text)).source.frame["skin"]) == ["dry", "dry", "oily"]


def test_a_line_may_be_longer_than_a_cell_may(tmp_path):
    names = [f"{'gene' * 200}{place}" for place in range(200)]
    text = ",".join(names) + "\n" + ",".join(map(str, range(200))) + "\n"
    assert Cohort.read(write(tmp_path / "a.csv", text)).source.frame.iloc[0].tolist() == list(range(200))


def test_two_worksheets_need_a_choice(tmp_path):
    header = ["patient", "label", "x"]
    workbook(tmp_path / "a.xlsx", old=[header, ["p", "flu", 1]], new=[header, ["p", "gout", 1]])
    with pytest.raises(InputError, match='sheet="old"'):
        Cohort.read(tmp_path / "a.xlsx")
    assert Cohort.read(tmp_path / "a.xlsx", sheet="new").classes == ("gout",)


@pytest.mark.parametrize(
    ("cells", "message"), [(["=1+1"], "B2 .* never computed"), (["2.500"], "decimal="), ([1.234, "2,5"], "convert")]
)
def test_workbook_cells_in_doubt_are_refused(tmp_path, cells, message):
    workbook(tmp_path / "a.xlsx", data=[["label", "x"], *(["flu", cell] for cell in cells)])
    with pytest.raises(InputError, match=message):
        Cohort.read(tmp_path / "a.xlsx")


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "Excel"), ("a.parquet", "Parquet"), ("a.xls", "Save it as")])
def test_a_file_that_is_not_what_it_is_called(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        Cohort.read(write(tmp_path / name, CLEAN))


def test_limits_are_judged_before_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "MOST_BYTES", 10)
    monkeypatch.setattr(workbooks, "MOST_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(sheets, "MOST_CELLS", 3)
    write(tmp_path / "a.csv", CLEAN)
    pd.DataFrame({"x": range(4)}).to_parquet(tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", "0" * 5000)
    for name in ("a.csv", "a.parquet", "a.xlsx"):
        with pytest.raises(InputError, match="the limit is"):
            Cohort.read(tmp_path / name)


@given(st.text("'=+-@a1,\"", min_size=1, max_size=5))
def test_text_survives_a_csv_and_is_no_formula_in_it(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label"], ["a", as_text(text)]])
    assert as_text(text)[0] not in "=+-@"
    assert read_sheet(path, Options()).cells["label"].tolist() == [text]


@pytest.mark.parametrize("collecting", [True, False])
def test_reading_leaves_the_garbage_collector_as_it_was(tmp_path, collecting):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "empty.csv").write_text("")
    if not collecting:
        gc.disable()
    try:
        read_sheet(tmp_path / "clean.csv", Options())
        assert gc.isenabled() == collecting
        with pytest.raises(InputError, match="is empty"):
            read_sheet(tmp_path / "empty.csv", Options())
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
