"""Choosing cases to label, and the sheet that goes to the expert and back."""

import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from dicom_files import hounsfield, write_series
from hypothesis import given
from hypothesis import strategies as st
from toys import blobs, first

import metamed as mm
from metamed.adaptation.covering import covering


def test_before_any_label_the_choices_find_every_class():
    cohort = blobs(6, 30, width=30, noise=0.5)
    uneven = cohort.take((cohort.table.label == "c0") | (cohort.table.groupby("label").cumcount() < 8))
    assert len(uneven.take(mm.suggest(uneven.without_labels(), count=6)).classes) == 6


def test_given_a_predictor_the_choices_are_doubtful_ones():
    support, pool = first(blobs(3, 60, noise=1.2), 5)
    predictor = mm.adapt(support)
    sureness = predictor.predict_proba(pool).max(axis=1)
    assert sureness[mm.suggest(pool.without_labels(), predictor, count=8)].mean() < np.quantile(sureness, 0.25)


@pytest.mark.slow
@given(st.integers(1, 40), st.integers(0, 9))
def test_choices_are_unlabelled_distinct_and_spread_over_patients(count, labelled):
    cohort = blobs(2, 5, each=3)
    pool = cohort.with_labels(cohort.table.label.where(np.arange(30) < 3 * labelled))
    rows = mm.suggest(pool, count=count)
    assert len(set(rows)) == len(rows) == min(count, 30 - 3 * labelled) and rows.min() >= 3 * labelled
    assert np.ptp(np.bincount(rows // 3, minlength=10)[labelled:]) <= 1


@given(st.integers(0, 1000))
def test_the_last_choice_is_the_best_given_the_others(seed):
    vectors = np.random.default_rng(seed).normal(size=(15, 4))
    likeness = (centred := vectors - vectors.mean(axis=0)) @ centred.T
    *others, last = covering(torch.from_numpy(vectors), np.ones(15), np.arange(15), np.zeros(15, int), 3)
    covered = [likeness[:, [*others, case]].max(axis=1).sum() for case in range(15)]
    assert covered[last] == pytest.approx(max(covered))


def fill(sheet, labels):
    """As a spreadsheet program does it."""
    book = openpyxl.load_workbook(sheet)
    for cell, label in zip(book.active["A"][1:], labels, strict=False):
        cell.value = label
    book.save(sheet)


def printed_command(text):
    return shlex.split(text.splitlines()[-1])[1:]


@pytest.mark.slow
def test_two_rounds_with_pictures(metamed, lesions):
    table = lesions.table.assign(path=list(map(str, lesions.source.locations))).query("label in ['plain', 'dotted']")
    table.drop(columns="label").to_csv("pool.csv", index=False)
    truth, options = table.set_index("path").label, ("--encoder", "conv4", "--count", 8)
    said = metamed("suggest", "pool.csv", *options, "--out", "one.xlsx")
    fill("one.xlsx", truth[pd.read_excel("one.xlsx").path[:7]])
    assert "plain (new)" in metamed(*printed_command(said))
    assert "may hold an expert's labels" in metamed("suggest", "pool.csv", "--out", "one.xlsx", status=2)
    metamed("suggest", "pool.csv", "--learner", "predictor.safetensors", "--labelled", "one.xlsx", "--out", "two.csv")
    second = pd.read_csv("two.csv")
    done = second.dropna(subset="label")
    assert len(second) == 27 and second.path.is_unique and done.label.tolist() == truth[done.path].tolist()


@pytest.mark.parametrize("sheet", ["asked.csv", "asked.xlsx"])
def test_a_tables_values_come_back_as_they_were(metamed, sheet):
    rng = np.random.default_rng(0)
    columns = {"patient": [f"00{number}" for number in range(30)], "dose": rng.normal(size=30).round(3)}
    columns |= {"ward": rng.choice(["=A1", "01", "east"], 30), "smoker": rng.choice(["yes", "no", ""], 30)}
    pd.DataFrame(columns | {"seen date": "13/02/2024"}).to_csv("pool.csv", index=False, sep=";", decimal=",")
    metamed("suggest", "pool.csv", "--count", 30, "--out", sheet)
    pool, back = mm.Cohort.read("pool.csv"), mm.Cohort.read(sheet)
    back = back.take(back.table.patient.map({name: row for row, name in enumerate(pool.table.patient)}).argsort())
    pd.testing.assert_frame_equal(*(mm.Tabular().frame(each) for each in (pool, back)))


@pytest.mark.slow
def test_series_that_share_a_folder_are_named_by_their_uids(metamed, tmp_path):
    for number in range(3):
        write_series(tmp_path / "export", hounsfield(seed=number), prefix=f"{number}-", PatientID=f"p{number}")
    mm.train(blobs(), steps=0).save("rows.safetensors")
    encoder = mm.Pretrained("test_vit", weights=False, size=32)
    mm.Ridge(encoder).setup(mm.Cohort.read("export")).save("scans.safetensors")
    assert "reads a table" in metamed("suggest", "export", "--learner", "rows.safetensors", "--out", "a.xlsx", status=2)
    said = metamed("suggest", "export", "--learner", "scans.safetensors", "--out", "a.xlsx")
    fill("a.xlsx", ["ill", "well", "well"])
    assert "well (new): 2 examples" in metamed(*printed_command(said))


def rows(labels, prefix):
    centres = np.array([{"a": (0, 0), "b": (5, 0), "c": (0, 5)}[label] for label in labels])
    values = centres + np.random.default_rng(len(labels)).normal(size=centres.shape)
    return pd.DataFrame(values.round(2), columns=["x", "y"]).assign(
        patient=[prefix + str(n) for n in range(len(labels))]
    )


def test_an_experts_remarks_are_no_features(metamed):
    rows("ab" * 8, "u").assign(ward=["1", "2"] * 8).to_csv("pool.csv", index=False)
    metamed("suggest", "pool.csv", "--categories", "ward", "--count", 8, "--out", "one.csv")
    sheet = pd.read_csv("one.csv").assign(label=list("ab" * 4), sure=[1, 0] * 4)
    sheet.insert(1, "comment", ["clear", "ask again"] * 4)
    sheet.to_csv("one.csv", index=False)
    assert mm.Cohort.read("one.csv").schema.columns == {"x": "number", "y": "number", "ward": "category"}


def test_labelled_cases_from_elsewhere_are_carried_in_the_pools_columns(metamed):
    rows("ab" * 4, "u").assign(smoker="yes").to_csv("pool.csv", index=False)
    rows("abc", "s").assign(label=list("abc"), smoker="no", extra=1.5).to_csv("old.csv", index=False)
    metamed("suggest", "pool.csv", "--labelled", "old.csv", "--count", 2, "--out", "one.csv")
    sheet = pd.read_csv("one.csv")
    assert sheet.patient[2:].tolist() == ["s0", "s1", "s2"] and "extra" not in sheet
    assert sheet.smoker.tolist() == ["yes", "yes", "no", "no", "no"]


def test_the_next_command_keeps_a_predictors_examples(metamed):
    mm.adapt(mm.Cohort.read(rows("abc" * 3, "s").assign(label=list("abc" * 3)))).save("old.safetensors")
    Path("old-2.safetensors").touch()
    rows("ab" * 8, "u").to_csv("pool.csv", index=False)
    said = metamed("suggest", "pool.csv", "--learner", "old.safetensors", "--count", 4, "--out", "one.xlsx")
    fill("one.xlsx", np.where(pd.read_excel("one.xlsx").x > 2.5, "b", "a").tolist())
    metamed(*printed_command(said))
    shots = mm.load("old-3.safetensors").shots
    assert (shots["c"], sum(shots.values())) == (3, 13)
