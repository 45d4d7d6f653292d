"""A model file can be handed on, and its companion keeps what is a patient's."""

import hashlib
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toys import blobs, first

import metamed as mm
from metamed.cli.description import describe_file
from metamed.core.output import PrivateModelWarning
from tasksets.fingerprints import Fingerprints


def patients(count, prefix, seed=0):
    rng, labels = np.random.default_rng(seed), np.resize(["well", "ill"], count)
    values = (rng.normal(size=(count, 6)) + (labels == "ill")[:, None]).astype("float32")
    return mm.Cohort.from_arrays(values, labels, patients=[f"{prefix}{number}" for number in range(count)])


def mode(file):
    return stat.S_IMODE(Path(file).stat().st_mode)


def handed_on(file):
    (elsewhere := file.parent / "elsewhere").mkdir(exist_ok=True)
    return mm.load(shutil.copy(file, elsewhere))


@pytest.fixture(autouse=True)
def usual_mask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_the_model_file_alone_predicts_and_holds_no_row(tmp_path):
    support, pool, new = patients(12, "s"), patients(20, "u", 1), patients(40, "n", 2)
    predictor = mm.adapt(support, unlabelled=pool.without_labels())
    predictor.save(file := tmp_path / "p")
    rows = np.concatenate([support.source.array, pool.source.array])
    assert not any(row.tobytes() in file.read_bytes() for row in rows)
    assert all(row.tobytes() in (tmp_path / "p.private").read_bytes() for row in rows)
    assert (mode(file), mode(tmp_path / "p.private")) == (0o644, 0o600)

    alone = handed_on(file)
    assert np.array_equal(alone.predict_proba(new), predictor.predict_proba(new))
    assert np.array_equal(alone.unusual(new), predictor.unusual(new))
    assert mm.evaluate(new, alone).to_frame().value[0] > 60
    with pytest.raises(mm.InputError, match="same patients"):
        mm.evaluate(support, alone)
    with pytest.raises(mm.InputError, match="companion file"):
        alone.update(new)


def test_a_summary_survives_being_handed_on_twice(tmp_path):
    mm.train(common := patients(60, "t"), steps=0).save(tmp_path / "l")
    mm.adapt(support := patients(12, "s", 1), handed_on(tmp_path / "l")).save(tmp_path / "p")
    for predictor in (mm.load(tmp_path / "p"), handed_on(tmp_path / "p")):
        for seen in (common, support):
            with pytest.raises(mm.InputError, match="same"):
                mm.evaluate(seen, predictor)


def test_a_summary_knows_a_cohort_and_no_single_patient():
    seen, strangers = patients(500, "s"), patients(2000, "x", 1)
    summary = Fingerprints(summaries=Fingerprints.of(seen).summarised())
    (bits,) = summary.summaries
    assert 0.28 < bits[Fingerprints.of(strangers).keys % len(bits)].mean() < 0.52
    assert summary.probably_saw(seen.take(range(8))) and not summary.probably_saw(seen.take([0]))
    assert summary.probably_saw(seen.take(range(60)).followed_by(strangers.take(range(60))))
    assert not any(summary.probably_saw(strangers.take(rows)) for rows in np.arange(2000).reshape(50, 40))


def test_another_models_companion_is_not_used(tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        mm.adapt(patients(8, name, seed)).save(tmp_path / name)
    shutil.copy(tmp_path / "b.private", tmp_path / "a.private")
    with pytest.raises(mm.InputError, match="belongs to another model"):
        mm.load(tmp_path / "a").review()


@pytest.mark.parametrize(
    ("learner", "shots", "reason"),
    [("matching", 4, "each example"), ("local", 40, "each example"), ("ridge", 1, "one patient")],
)
def test_a_file_that_holds_a_patient_is_private(tmp_path, learner, shots, reason):
    with pytest.warns(PrivateModelWarning, match=reason):
        mm.adapt(patients(2 * shots, "s"), learner).save(file := tmp_path / "p")
    assert mode(file) == 0o600 and reason in describe_file(file)
    handed_on(file).save(tmp_path / "again")
    assert mode(tmp_path / "again") == 0o600


def test_a_class_of_one_patient_is_no_centre(tmp_path):
    support = first(blobs(3), 4)[0]
    support = support.take((support.table.label != "c2") | ~support.table.label.duplicated())
    predictor = mm.adapt(support, mm.train(blobs(prefix="x", seed=1), steps=0))
    lone = predictor.learner.embed(support.take(support.table.label == "c2"), predictor.learner.encoder.plain_vectors)
    assert (predictor._novelty.centres - lone).norm(dim=1).min() > 0.1
    assert not predictor.unusual(support.take(support.table.label == "c2")).any()


def test_saving_keeps_permissions_and_links(tmp_path):
    predictor = mm.adapt(patients(8, "s"))
    predictor.save(file := tmp_path / "p")
    file.chmod(0o640)
    (link := tmp_path / "latest").symlink_to(file)
    predictor.save(link)
    assert mode(file) == 0o640 and link.is_symlink()
    assert mm.load(link).support is not None and mm.load(file).support is not None


def test_a_file_of_format_1_gives_up_its_rows_when_saved_again(tmp_path, request):
    old = mm.load(request.path.parents[1] / "format_1" / "ridge.safetensors")
    old.save(file := tmp_path / "p")
    assert not any(row.numpy().tobytes() in file.read_bytes() for row in old.support.inputs)
    more = mm.Cohort.read(pd.DataFrame({"a": [0.1], "b": [0.2], "sex": "f", "label": "x"}))
    assert mm.load(file).update(more).shots == {"x": 11, "y": 10}


def test_a_learner_trained_on_one_patient_is_private(tmp_path):
    x = blobs().source.array[:6]
    learner = mm.Ridge().fit(mm.Cohort.from_arrays(x, x[:, 0], patients=["only"] * 6, label_type="number"))
    with pytest.warns(PrivateModelWarning, match="trained on one patient"):
        learner.save(tmp_path / "one")
    assert not (tmp_path / "one").stat().st_mode & 0o077


@pytest.mark.parametrize("renames", [1, 2])
def test_a_save_that_is_stopped_leaves_a_model_with_its_examples(tmp_path, monkeypatch, renames):
    mm.adapt(patients(8, "old")).save(file := tmp_path / "p")
    new, allowed, rename = mm.adapt(patients(10, "new")), iter(range(renames)), Path.replace

    def stopping(source, target):
        if next(allowed, None) is None:
            raise SystemExit
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", stopping)
    with pytest.raises(SystemExit):
        new.save(file)
    assert len(mm.load(file).worth()) == 8


def test_saves_at_once_leave_one_whole_model(tmp_path):
    predictors, file = [mm.adapt(patients(count, "s")) for count in (8, 10, 12)], tmp_path / "p"
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda each: [each.save(file) for _ in range(3)], predictors))
    loaded = mm.load(file)
    assert len(loaded.worth()) == sum(loaded.shots.values())
    assert sorted(each.name for each in tmp_path.iterdir()) == ["p", "p.private"]


def test_a_renamed_model_does_not_lose_its_companion(tmp_path):
    mm.adapt(patients(8, "march")).save(file := tmp_path / "p")
    file.rename(tmp_path / "march")
    with pytest.warns(PrivateModelWarning, match="It is kept as"):
        mm.adapt(patients(10, "april")).save(file)
    assert [len(mm.load(each).worth()) for each in (tmp_path / "march", file)] == [8, 10]


def test_a_damaged_companion_is_named_and_does_not_block_predicting(tmp_path):
    (predictor := mm.adapt(cases := patients(8, "s"))).save(file := tmp_path / "p")
    (companion := tmp_path / "p.private").write_bytes(companion.read_bytes()[:-9])
    loaded = mm.load(file)
    assert loaded.predict(cases) == predictor.predict(cases)
    assert loaded.checksum == hashlib.sha256(file.read_bytes()).hexdigest()
    with pytest.raises(mm.InputError, match="damaged"):
        loaded.update(cases)
