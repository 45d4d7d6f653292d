"""Degenerate data and failing machines give a right result or a clear error, and nothing is lost."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from toys import accuracy, blobs

import metamed as mm

pytestmark = pytest.mark.slow

VERBS = {
    "train": lambda cohort: mm.train(cohort, steps=1),
    "evaluate": lambda cohort: mm.evaluate(cohort, count=2),
    "adapt": mm.adapt,
    "suggest": lambda cohort: mm.suggest(cohort, count=2),
}


def records(count=60, **columns):
    rng, label = np.random.default_rng(0), np.resize(["ill", "well"], count)
    usual = {"patient": [f"p{number}" for number in range(count)], "label": label}
    return pd.DataFrame(usual | {"fever": rng.normal(37 + 2 * (label == "ill"), 0.8)} | columns)


@pytest.mark.parametrize("label_type", ["class", "number", "multilabel"])
@pytest.mark.parametrize("verb", VERBS)
def test_an_empty_cohort(verb, label_type):
    with pytest.raises(mm.InputError, match=r"no labelled|has none|is empty|no case|add patients|No patient"):
        VERBS[verb](mm.Cohort.read(records(label=np.arange(60) % 3), label_type=label_type).take([]))


@pytest.mark.parametrize("verb", ["train", "evaluate", "adapt"])
def test_a_single_class(verb):
    with pytest.raises(mm.InputError, match=r'2 (labelled )?classes.*"ill"'):
        VERBS[verb](mm.Cohort.read(records(label="ill")))


def test_a_single_patient_gives_no_figure_and_no_confidence():
    cohort = mm.Cohort.read(records(patient="only"))
    for verb in ("train", "evaluate"):
        with pytest.raises(mm.InputError, match="1 patient"):
            VERBS[verb](cohort)
    predictor = mm.adapt(cohort)
    assert accuracy(predictor, cohort) > 0.8 and {len(each) for each in predictor.predict_set(cohort)} == {2}


@pytest.mark.parametrize("name", ["ridge", "maml", "transformer"])
def test_empty_and_constant_columns_change_no_answer(name):
    idle = {"blank": np.nan, "same": 4.0, "word": "x", "once": [1.0] + [np.nan] * 59}
    cohort = mm.Cohort.read(records(**idle), features=["fever", *idle])
    predictor = mm.adapt(cohort, mm.train(cohort, name, steps=2))
    new = records(**idle).assign(blank=3.0, once=-7.0)
    assert accuracy(predictor, cohort) > 0.8 and (predictor.predict_proba(new) == predictor.predict_proba(cohort)).all()
    assert np.isfinite(predictor.predict_proba(new.assign(fever=np.nan))).all()


def test_inputs_that_are_all_alike_give_even_chances():
    cohort = mm.Cohort.read(records(fever=37.0))
    np.testing.assert_allclose(mm.adapt(cohort).predict_proba(cohort), 0.5, atol=1e-3)
    assert mm.evaluate(cohort, count=5).figures[0]["value"] == pytest.approx(50)


def test_markup_and_formulas_stay_text_in_every_output(metamed):
    labels = ["=1+1", "<script>alert(1)</script>"]
    records(label=labels * 30, patient=[f"@p{number}" for number in range(60)]).to_csv("a.csv", index=False)
    metamed("adapt", "a.csv", "--out", "p")
    metamed("predict", "p", "a.csv", "--top", 2, "--out", "out.csv")
    metamed("evaluate", "a.csv", "--count", 2, "--report", "r.html", "--report", "r.json")
    assert not pd.read_csv("out.csv", header=None).map(lambda cell: str(cell)[0] in "=@").any(axis=None)
    assert mm.Cohort.read("out.csv", label="prediction", features="probability").classes == tuple(sorted(labels))
    assert "<script>" not in Path("r.html").read_text()
    assert set(json.loads(Path("r.json").read_text())["data"]["classes"]) == set(labels)
    records(label=[*labels, *[None] * 58]).to_csv("pool.csv", index=False)
    metamed("suggest", "pool.csv", "--out", "ask.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook("ask.xlsx").active["A"] if cell.value} == {"s"}


@contextmanager
def full_disk(room):
    """No file can grow past `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


WRITES = [
    ("train", "a.csv", "--steps", 1, "--out", "l.safetensors"),
    ("adapt", "a.csv", "--out", "p.safetensors"),
    ("predict", "p.safetensors", "a.csv", "--out", "out.csv"),
    ("evaluate", "a.csv", "--count", 2, "--report", "r.html"),
]


def again(words):
    """A trained learner is never replaced, so it gets a second name."""
    return (*words[:-1], "second.safetensors") if words[0] == "train" else words


@pytest.mark.parametrize("room", [0, 2000])
def test_a_full_disk_keeps_every_earlier_file(metamed, room):
    records().to_csv("a.csv", index=False)
    for words in WRITES:
        metamed(*words)
        before = Path(words[-1]).read_bytes()
        with full_disk(room):
            assert "cannot be written" in metamed(*again(words), status=2)
        assert Path(words[-1]).read_bytes() == before and not list(Path().rglob(".writing*"))
    metamed(*again(WRITES[0]))


# Each child is killed at one more write than the last, until one gets through.
KILLED = """
import itertools, os, signal, sys
import metamed as mm
from metamed.cli import app

mm.train, mm.adapt, mm.evaluate, mm.load
import torch._dynamo
held = lambda file: os.path.exists(file) and open(file, "rb").read()
for words in (each.split() for each in sys.argv[1:]):
    before = held(words[-1])
    for fatal in itertools.count():
        if not (child := os.fork()):
            writes = itertools.count()
            os.fsync = lambda _: next(writes) == fatal and os.kill(os.getpid(), signal.SIGKILL)
            app(words, standalone_mode=False)
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            break
        assert held(words[-1]) == before
    assert fatal and not status, (words, fatal, status)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork")
def test_a_kill_during_each_write_keeps_the_earlier_file_and_the_next_run_works(metamed, monkeypatch):
    records().to_csv("a.csv", index=False)
    for words in WRITES:
        metamed(*words)
    before = mm.load("l.safetensors").prior.weight
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    subprocess.run([sys.executable, "-c", KILLED, *(" ".join(map(str, again(words))) for words in WRITES)], check=True)
    np.testing.assert_allclose(mm.load("second.safetensors").prior.weight.cpu(), before.cpu(), atol=1e-5)


def test_two_runs_with_one_output(tmp_path):
    class Interrupted(mm.ProtoNet):
        def loss(self, episode):
            with pytest.raises(mm.InputError, match="Another run is using"):
                mm.train(blobs(), steps=1, run=tmp_path)
            return super().loss(episode)

    mm.train(blobs(), Interrupted(), steps=2, run=tmp_path)
    assert pd.read_json(tmp_path / "log.jsonl", lines=True).step.tolist() == [0, 1, 2]


def test_another_programs_log_is_left_alone(tmp_path):
    (tmp_path / "log.jsonl").write_text("theirs")
    with pytest.raises(mm.InputError, match="another program's log"):
        mm.train(blobs(), steps=1, run=tmp_path)
    assert (tmp_path / "log.jsonl").read_text() == "theirs"


def test_an_encoder_remembers_its_data_in_another_learner():
    encoder = mm.train(blobs(), steps=1).encoder
    with pytest.raises(mm.InputError, match="was trained on"):
        mm.evaluate(blobs(), mm.ProtoNet(encoder))
