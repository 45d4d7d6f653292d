import io
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from kind_files import PULSES, sheet_of, through_the_verbs, waves, write_edf, write_wfdb

import metamed as mm
from tasksets.scans import signals

edfio = pytest.importorskip("edfio", reason="needs the extra metamed[signals]")
ABOUT = {"kind": "signal", "rate": 100, "leads": ["I", "II"], "units": "mV"}
LABELS = ["slow", "fast"] * 3


@pytest.fixture(scope="module")
def predictor():
    return mm.adapt(mm.Cohort.from_arrays([waves(each, n) for n, each in enumerate(LABELS)], LABELS, **ABOUT))


def test_the_verbs(metamed, tmp_path):
    def cells(label, number):
        write, suffix = (write_edf, "edf") if number % 2 else (write_wfdb, "hea")
        return {"path": write(tmp_path / f"{number}.{suffix}", waves(label, number, seconds=4 + number % 3)).name}

    through_the_verbs(metamed, sheet_of(PULSES, 4, cells), "--leads II")


def test_the_real_files_agree_with_their_formats(data):
    record = mm.read_signal(data / "mitbih-ecg/records/x_108", leads=["v1", "MLII"])
    assert (record.leads, record.units, record.rate) == (["V1", "MLII"], ["mV", "mV"], 360)
    np.testing.assert_allclose(record.array[:, 0], [868 / 200, 999 / 200])  # The header's first values, over its gain.
    eeg = mm.read_signal(data / "eeg-edf/Subject00_2.edf")
    assert (eeg.array.shape, eeg.units[0], eeg.units[-1]) == ((21, 31000), "uV", "mV")


@pytest.mark.parametrize("write, name", [(write_edf, "a.edf"), (write_wfdb, "a.hea")])
def test_leads_rates_and_units_are_converted(predictor, tmp_path, write, name):
    other = 1000 * waves("fast", 9, rate=250)[[1, 0, 0]]
    file = write(tmp_path / name, other, 250, ["ECG ii", "Lead I", "V1"], "uV")
    encoder, plain = predictor.learner.encoder, predictor.read([waves("fast", 9)])
    converted, expected = (encoder(encoder.prepare(each)) for each in (predictor.read(file), plain))
    assert torch.cosine_similarity(converted, expected) > 0.99
    assert predictor.predict(file) == ["fast"]


def test_resampling_keeps_a_wave_and_drops_what_would_alias():
    time = np.arange(1440) / 360
    mixed = 5 + np.sin(2 * np.pi * 3 * time) + np.sin(2 * np.pi * 97 * time)
    slower = mm.Signal(mixed[None].astype("float32"), 360).at(100).array[0]
    np.testing.assert_allclose(slower[20:-20], 5 + np.sin(2 * np.pi * 3 * np.arange(400) / 100)[20:-20], atol=0.01)


def test_an_edf_file_may_have_several_rates(tmp_path):
    slow, fast = (waves("slow", 0, rate)[1] for rate in (25, 100))
    edfio.Edf([edfio.EdfSignal(slow, 25, label="A"), edfio.EdfSignal(fast, 100, label="A")]).write(tmp_path / "a.edf")
    signal = mm.read_signal(tmp_path / "a.edf")
    assert (signal.leads, signal.rate) == (["A", "A 2"], 100)
    np.testing.assert_allclose(*signal.array[:, 50:-50], atol=0.01)


def test_a_record_of_segments_is_read_whole_and_its_key_follows_their_data(tmp_path):
    for number in (1, 2):
        write_wfdb(tmp_path / f"part{number}.hea", waves("slow", number))
    (tmp_path / "all.hea").write_text("all/2 2 100 800\npart1 400\npart2 400\n")
    np.testing.assert_allclose(mm.read_signal(tmp_path / "all").array[:, 400:], waves("slow", 2), atol=1e-3)
    cohort = mm.Cohort.read(pd.DataFrame({"record": ["all"]}), files=tmp_path)
    before = cohort.source.keys(cohort.rows)
    (tmp_path / "part2.dat").write_bytes(bytes(1600))
    assert cohort.source.keys(cohort.rows) != before


def test_faults_name_the_file(predictor, tmp_path, monkeypatch):
    whole, gap = waves("slow", 0), waves("slow", 0) * [[1], [np.nan]]
    for file in (write_edf(tmp_path / "cut.edf", whole), write_wfdb(tmp_path / "cut.hea", whole).with_suffix(".dat")):
        file.write_bytes(file.read_bytes()[:-400])
    write_wfdb(tmp_path / "lone.hea", whole).with_suffix(".dat").unlink()
    upload = io.BytesIO((tmp_path / "lone.hea").read_bytes())
    upload.name = "lone.hea"
    faults = [
        (upload, '^"lone.hea" keeps its samples in "lone.dat", which is missing'),
        (tmp_path / "cut.edf", "cut.edf.* cut short .it has 3 of its 4"),
        (tmp_path / "cut.hea", "cut.hea.* cut short"),
        (write_edf(tmp_path / "one.edf", whole, leads=["I", "V2"]), 'one.edf" lacks the lead "II"'),
        (write_edf(tmp_path / "bp.edf", whole, unit="mmHg"), 'bp.edf" has lead "I" in "mmHg"'),
        ([gap], 'no values in lead "II"'),
        ([1000 * whole], "times the size"),
        ([whole.T], "Put the leads first"),
        (whole, "put a single one in a list"),
    ]
    for given, message in faults:
        with pytest.raises(mm.InputError, match=message):
            predictor.predict(given)
    with pytest.raises(mm.InputError, match="no stated rate"):
        mm.adapt(mm.Cohort.from_arrays([whole, -whole], ["a", "b"], kind="signal")).predict(tmp_path / "bp.edf")
    monkeypatch.setattr(signals, "MAX_SAMPLES", 799)
    with pytest.raises(mm.InputError, match="has 800 samples over 2 leads"):
        mm.read_signal(tmp_path / "one.edf")
    monkeypatch.setitem(sys.modules, "edfio", None)
    with pytest.raises(mm.InputError, match=r'pip install "metamed\[signals\]"'):
        mm.read_signal(tmp_path / "bp.edf", "I")


def test_gaps_are_bridged_and_a_flat_lead_is_unusual(predictor):
    broken = waves("fast", 7)
    broken[:, 50:53] = np.nan
    assert predictor.predict([broken]) == ["fast"]
    assert predictor.unusual([waves("fast", 2), waves("fast", 2) * [[1], [0]]]).tolist() == [False, True]


def test_class_folders_keep_copies_in_another_format_together(tmp_path):
    first = write_edf(tmp_path / "slow/a.edf", waves("slow", 0))
    (tmp_path / "slow/b.edf").write_bytes(first.read_bytes().replace(b"X X X X", b"Y X X X", 1))
    write_wfdb(tmp_path / "fast/c.hea", waves("fast", 1))
    cohort = mm.Cohort.read(tmp_path, patient="each-row")
    assert (cohort.kind, cohort.table.label.tolist()) == ("signal", ["fast", "slow", "slow"])
    assert cohort.units[0] != cohort.units[1] == cohort.units[2]
    with pytest.raises(mm.InputError, match='"leads=" cannot apply'):
        mm.Cohort.read(pd.DataFrame({"age": [1, 2]}), leads="II")


def test_a_long_recording_is_a_bag_of_windows_and_a_short_event_is_found():
    def recording(seed, event):
        array = waves("usual", seed, seconds=40)
        array[:, 200 * event : 200 * event + 200] = waves("flutter" if event else "usual", seed, seconds=2)
        return array

    events = [0, 3, 0, 17, 0, 9]
    support = mm.Cohort.from_arrays(list(map(recording, range(6), events)), ["plain", "run"] * 3, **ABOUT)
    predictor = mm.adapt(support, encoder=mm.Waveforms(seconds=2))
    assert predictor.predict([recording(7, 0), recording(8, 12)]) == ["plain", "run"]
    assert predictor.instance_scores([recording(8, 12)])[0]["run"].idxmax() == (24, 26)


def test_it_matters_where_a_shape_lies_only_in_aligned_recordings(predictor):
    time = np.linspace(-1, 1, 200)
    beats = [np.exp(-((time * width) ** 2)) for width in (8, 9, 10)]
    aligned = mm.adapt(mm.Cohort.from_arrays(beats, ["a", "b", "a"], kind="signal"))
    assert [each.learner.encoder.facts["segments"] for each in (predictor, aligned)] == [[1], [1, 4, 8]]


def test_the_answer_rests_on_the_lead_that_differs(predictor):
    parts = predictor.learner.encoder.occlusion(predictor.read([waves("fast", 8)]), 0)
    lead = predictor.scorer(parts.without(torch.eye(2, dtype=torch.bool))) @ torch.tensor([1.0, -1.0])
    assert parts.names == ["lead I", "lead II"]
    assert lead[0] > 2 * lead[1].abs()
