import numpy as np
import pandas as pd
import pytest
from cohort_files import pictures, write

from tasksets.audit import describe, leaking_columns
from tasksets.cohort import Cohort

pytestmark = pytest.mark.slow


def test_columns_that_give_the_label_away():
    rng = np.random.default_rng(0)
    ill, noise = rng.random(400) < 0.3, rng.normal(size=400)
    frame = pd.DataFrame(
        {
            "label": np.where(ill, "Ill", "Well"),
            "copy": np.where(ill, "Ill", "Well"),
            "stage": ill * rng.integers(1, 5, 400),
            "billing": np.where(noise > 0, np.where(ill, "c50", "z00"), None),
            "dose": np.where(ill, noise, np.nan),
            "score": ill * 10 + noise,
            "mistyped": ill ^ (np.arange(400) < 2),
            "marker": ill * 3 + noise,
            "test": ill ^ (rng.random(400) < 0.05),
            "noise": noise,
        }
    )
    assert leaking_columns(Cohort.read(frame)) == {
        "copy": "it repeats the label",
        "stage": "each of its values belongs to one class",
        "billing": "each of its values belongs to one class",
        "dose": "whether it is empty tells the class",
        "score": "each class has its own range of it",
        "mistyped": "each of its values belongs to one class",
    }
    assert leaking_columns(Cohort.read(frame, features=["stage", "noise"])) == {}
    assert '"stage" gives the label away' in describe(Cohort.read(frame))


@pytest.mark.parametrize(("count", "classes"), [(6, 2), (20, 2), (40, 2), (60, 20), (200, 2), (200, 100)])
def test_no_false_alarms(count, classes):
    rng = np.random.default_rng(count)
    labels = np.arange(count) % classes
    columns = {f"code{i}": rng.integers(0, 2 + i, count) for i in range(50)}
    columns |= {f"marker{i}": 2.5 * (labels % 2) + rng.normal(size=count) for i in range(50)}
    assert leaking_columns(Cohort.read(pd.DataFrame({"label": labels, **columns}))) == {}


def test_a_patient_s_constants_are_no_give_away():
    patient = np.arange(600) // 50
    frame = pd.DataFrame({"patient": patient, "label": patient % 2, "height": 150.5 + patient})
    assert leaking_columns(Cohort.read(frame)) == {}


def test_describe(tmp_path):
    files = pictures(tmp_path, *(f"{number}.png" for number in range(8)))
    files[5].write_bytes(files[0].read_bytes())
    rows = zip(["flu"] * 3 + ["gout"] * 3 + ["rare\x1b", ""], "abcdefgh", "NSSNNNSS", strict=True)
    lines = [f"{number}.png,{','.join(row)}" for number, row in enumerate(rows)]
    sheet = write(tmp_path / "a.csv", "\n".join(["file,Diagnosis,MRN,Hospital", *lines]))
    text = " ".join(describe(Cohort.read(sheet)).split())
    for said in [
        "8 pictures, 3 classes, 8 patients, 2 sites, 1 unlabelled",
        'label: "Diagnosis"',
        "flu 3 3 1 2",
        "2-way 2-shot",
        r'second patient or group: "rare\x1b"',
        f'1 input under two or more patients: "{files[0]}", "{files[5]}"',
        "1 input under two or more labels",
        '"gout" (3 of 3 at "N")',
    ]:
        assert said in text

    for file in files[:2]:
        file.write_bytes(b"")
    text = describe(Cohort.read(sheet))
    assert all(f'{file}" is empty' in text for file in files[:2])


def test_describe_with_nothing_to_count():
    cohort = Cohort.from_arrays(np.eye(2))
    assert "None: an episode needs" in describe(cohort)
    assert describe(cohort.take([])).startswith("0 arrays")


def test_real_tables_raise_no_alarm(data):
    assert leaking_columns(Cohort.read(data / "heart-4sites/heart.csv")) == {}
    assert leaking_columns(Cohort.read(data / "lidc-ratings/ratings.csv", label="malignancy")) == {}


def test_a_column_that_states_the_label_is_found_in_bags_too():
    bags = np.arange(300) // 3
    frame = pd.DataFrame({"bag": bags, "label": bags % 2, "code": 7 * (bags % 2), "size": np.sin(np.arange(300))})
    assert list(leaking_columns(Cohort.read(frame, bag="bag"))) == ["code"]
    assert not leaking_columns(Cohort.read(frame, bag="bag", features=["code", "size"]))


@pytest.mark.parametrize(
    ("name", "form", "leaks"),
    [
        ("seen", "%Y-%m-%d", True),
        ("Year of scan", "%Y", True),
        ("date of birth", "%Y-%m-%d", False),
        ("ldh", "%Y", False),
    ],
)
def test_a_date_that_sets_a_class_apart_gives_it_away_in_a_small_study(name, form, leaks):
    dates = pd.date_range("2003-05-01", periods=12, freq="400D").strftime(form)
    frame = pd.DataFrame({name: dates, "label": np.repeat(["case", "control"], 6)})
    assert list(leaking_columns(Cohort.read(frame))) == [name] * leaks
    assert not leaking_columns(Cohort.read(frame.assign(label=["case", "control"] * 6)))
    assert not leaking_columns(Cohort.read(frame, features=[name]))
