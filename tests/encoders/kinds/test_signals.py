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


@pytest.mark.slow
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
        ([np.where(np.arange(400) < 40, whole, np.nan)], 'no values in lead "I" for 90%'),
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


def recording(seed, event, seconds=40):
    """With two seconds of flutter from `2 * event` seconds on, unless that is 0."""
    array = waves("usual", seed, seconds=seconds)
    array[:, 200 * event : 200 * event + 200] = waves("flutter" if event else "usual", seed, seconds=2)
    return array


def runs(seconds, first=0):
    arrays = [recording(first + n, event, seconds) for n, event in enumerate([0, 1, 0, 2, 0, 1])]
    return mm.Cohort.from_arrays(arrays, ["plain", "run"] * 3, **ABOUT)


def test_a_long_recording_is_a_bag_of_windows_and_a_short_event_is_found():
    events = [0, 3, 0, 17, 0, 9]
    support = mm.Cohort.from_arrays(list(map(recording, range(6), events)), ["plain", "run"] * 3, **ABOUT)
    predictor = mm.adapt(support, encoder=mm.Waveforms(seconds=2))
    assert predictor.predict([recording(7, 0), recording(8, 12)]) == ["plain", "run"]
    assert predictor.instance_scores([recording(8, 12)])[0]["run"].idxmax() == (24, 26)
    assert predictor.explain([recording(8, 12)])[0].weights.filter(like=" to ").idxmax() == "24 to 26 s"
    broken = recording(8, 12)
    broken[0, 400:1000] = np.nan
    assert predictor.instance_scores([broken])[0].index.get_level_values("start")[:3].tolist() == [0, 2, 10]


def test_it_matters_where_a_shape_lies_only_in_aligned_recordings(predictor):
    time = np.linspace(-1, 1, 200)
    beats = [np.exp(-((time * width) ** 2)) for width in (8, 9, 10)]
    aligned = mm.adapt(mm.Cohort.from_arrays(beats, ["a", "b", "a"], kind="signal"))
    assert [each.learner.encoder.metadata.segments for each in (predictor, aligned)] == [[1], [1, 4, 8]]


def test_the_answer_rests_on_the_lead_that_differs(predictor):
    weights = predictor.explain([waves("fast", 8)])[0].weights
    assert weights["lead II"] > 2 * abs(weights["lead I"])


def test_the_heat_lies_on_the_event_in_a_strip():
    explanation = mm.adapt(runs(12)).explain([recording(9, 4, 12)])[0]
    over_time = explanation.heat[0].mean(axis=0)
    assert explanation.label == "run"
    assert 8 <= 12 * over_time.argmax() / len(over_time) < 10


def test_a_model_of_strips_doubts_recordings_of_other_lengths():
    predictor = mm.adapt(runs(10))
    asked = predictor.read([recording(9, 2, 10), recording(9, 2, 60), waves("usual", 9, seconds=1)])
    usual, longer, shorter = predictor.learner.encoder.doubts(asked)
    assert (usual, longer[:26], shorter[:23]) == ("", "It lasts 60 s, much longer", "It lasts 1 s, much less")
    assert predictor.unusual(asked).tolist() == [False, True, True]


def test_a_model_of_cut_beats_refuses_a_continuous_record():
    beats = [np.exp(-((np.linspace(-1, 1, 200) * width) ** 2)) for width in (8, 9, 10)]
    predictor = mm.adapt(mm.Cohort.from_arrays(beats, ["a", "b", "a"], kind="signal"))
    for ask in predictor.predict, predictor.instance_scores:
        with pytest.raises(mm.InputError, match="cut around an event"):
            ask([np.tile(beats[0], 20)])


@pytest.mark.parametrize("lengths", [(10, 40), (40, 6), (8, 40), (6, 9)])
def test_updating_with_other_lengths_equals_adapting_to_all(lengths, tmp_path):
    first, more, asked = runs(lengths[0]), runs(lengths[1], 10), runs(30, 20)
    mm.adapt(first).save(tmp_path / "a.safetensors")
    updated = mm.load(tmp_path / "a.safetensors").update(more)
    np.testing.assert_allclose(updated.scores(asked), mm.adapt(first.followed_by(more)).scores(asked), atol=1e-4)


def test_an_update_that_would_need_other_kernels_is_refused(predictor):
    with pytest.raises(mm.InputError, match="all the recordings at once"):
        predictor.update(mm.Cohort.from_arrays([waves("slow", 9, seconds=40)], ["slow"], **ABOUT))


def test_a_file_is_the_same_input_under_any_leads(tmp_path):
    files = [write_edf(tmp_path / f"{n}.edf", waves(label, n)) for n, label in enumerate(LABELS)]
    sheet = pd.DataFrame({"path": files, "label": LABELS})
    cohorts = [mm.Cohort.read(sheet, leads=leads, patient="each-row") for leads in ("II", "I", None)]
    assert cohorts[0].identities == cohorts[1].identities == cohorts[2].identities
    with pytest.raises(mm.InputError, match='needs the leads "II"'):
        mm.adapt(cohorts[0]).predict(cohorts[1])


def test_the_limit_counts_samples_at_the_models_rate(predictor, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "MAX_SAMPLES", 799)
    with pytest.raises(mm.InputError, match=r"slow\.edf.* has 800 samples"):
        predictor.predict(write_edf(tmp_path / "slow.edf", waves("slow", 0, rate=10), 10))


def test_leads_that_differ_only_in_their_affixes_stay_apart(tmp_path):
    leads = ["EEG 1", "ECG 1", "C3-REF", "C3-LE"]
    file = write_edf(tmp_path / "a.edf", waves("slow", 0)[:1] * np.arange(1, 5)[:, None], leads=leads)
    peaks = mm.read_signal(file, ["c3-le", "EKG 1", "C3-Ref"]).array.max(axis=1)
    np.testing.assert_allclose(peaks, [4, 2, 3], atol=0.02)
    with pytest.raises(mm.InputError, match='lacks the lead "1"'):
        mm.read_signal(file, "1")


def test_an_edf_range_may_have_a_decimal_comma(tmp_path):
    file = write_edf(tmp_path / "a.edf", 2.5 * waves("slow", 0))
    expected, content = edfio.read_edf(file).signals[1].data, file.read_bytes()
    file.write_bytes(content[:256] + content[256:768].replace(b".", b",") + content[768:])
    np.testing.assert_allclose(mm.read_signal(file).array[1], expected, atol=1e-6)
    np.testing.assert_allclose(mm.read_signal(file, "II", 1.5, 2.25).array[0], expected[150:225], atol=1e-6)


def test_a_file_with_no_unit_is_named_only_if_its_size_differs(tmp_path):
    def sheet(size):
        units = [("", size), ("mV", 1), ("uV", 1000), ("mV", 1)]
        files = [write_edf(tmp_path / f"{n}.edf", k * waves(LABELS[n], n), unit=u) for n, (u, k) in enumerate(units)]
        return mm.Cohort.read(pd.DataFrame({"path": files, "label": LABELS[:4]}), patient="each-row")

    assert mm.adapt(sheet(1)).learner.encoder.metadata.units == ["mV", "mV"]
    with pytest.raises(mm.InputError, match=r"No unit is stated in .*0\.edf"):
        mm.adapt(sheet(1000))


def test_a_wfdb_lead_keeps_all_the_samples_of_its_frames(tmp_path):
    quick, slow = np.rint(1000 * waves("flutter", 0)[1]), np.arange(100.0)
    np.column_stack([quick.reshape(100, 4), slow]).astype("<i2").tofile(tmp_path / "a.dat")
    (tmp_path / "a.hea").write_text("a 2 25 100\na.dat 16x4 1/uV 16 0 0 0 0 II\na.dat 16 1/mmHg 16 0 0 0 0 ABP\n")
    both = mm.read_signal(tmp_path / "a")
    assert (both.rate, mm.read_signal(tmp_path / "a", "ABP").rate) == (100, 25)
    np.testing.assert_array_equal(both.array[0], quick)
    np.testing.assert_array_equal(mm.read_signal(tmp_path / "a", "II", 1.01, 2.03).array[0], quick[101:203])


@pytest.mark.parametrize("layout", ["", "whole_layout 0\n"])
def test_segments_are_converted_to_one_unit_and_are_no_samples(tmp_path, layout):
    for folder in (tmp_path / "a", tmp_path / "b"):
        write_wfdb(folder / "one.hea", waves("slow", 0))
        write_wfdb(folder / "two.hea", 1000 * waves("slow", 1), unit="uV")
        (folder / "whole.hea").write_text(f"whole/{2 + bool(layout)} 2 100 800\n{layout}one 400\ntwo 400\n")
        if layout:
            leads = "".join(f"~ 0 1/mV 16 0 0 0 0 {lead}\n" for lead in ("I", "II"))
            (folder / "whole_layout.hea").write_text(f"whole_layout 2 100 0\n{leads}")
    expected = np.hstack([waves("slow", 0), waves("slow", 1)])
    np.testing.assert_allclose(mm.read_signal(tmp_path / "a/whole", start=3).array, expected[:, 300:], atol=1e-3)
    assert len(mm.Cohort.read(tmp_path)) == 2
