import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from toys import accuracy, blobs, first, mlp

import metamed as mm
from metamed.evaluation.baselines import PooledRetraining
from metamed.evaluation.embedded import EmbeddedTrials
from metamed.evaluation.trials import Trial
from metamed.learners.prior import PENALTY

pytestmark = pytest.mark.slow


def figure(report, metric, learner="predictor", of="", shots=None):
    rows = report.to_frame().query("metric == @metric and learner == @learner and of == @of")
    return (rows if shots is None else rows[rows.shots == shots]).iloc[0]


def test_episode_figures_equal_a_loop_by_hand():
    episodes = mm.ClassEpisodes(blobs(noise=1.5), ways=3, shots=2, queries=4, count=8)
    report = mm.evaluate(episodes, "protonet")
    by_hand = [100 * accuracy(mm.adapt(support.cohort, "protonet"), query.cohort) for support, query in episodes]
    rows = report.to_frame(episodes=True).query("learner == 'protonet'")
    assert rows["balanced accuracy"].tolist() == pytest.approx(by_hand)
    ours, theirs = (figure(report, "balanced accuracy", name).value for name in ("protonet", "nearest mean"))
    assert ours == pytest.approx(np.mean(by_hand))
    assert figure(report, "gain", "protonet", "nearest mean").value == pytest.approx(ours - theirs)


def test_copies_of_a_patient_add_no_evidence():
    support, tested = first(blobs(2, 30, noise=3), 5)
    inputs = tested.source.array[tested.rows].repeat(6, axis=0)
    inputs += np.random.default_rng(0).normal(0, 1e-4, inputs.shape).astype("float32")
    copies = mm.Cohort.from_arrays(inputs, tested.table.label.repeat(6), patients=tested.table.patient.repeat(6))
    once, often = (figure(mm.evaluate(cohort, mm.adapt(support)), "balanced accuracy") for cohort in (tested, copies))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


def test_the_spread_between_seeds_widens_the_intervals():
    cohort, seeds = (
        blobs(3, 30),
        [mm.ProtoNet(torch.nn.Sequential(mlp(seed=s), torch.nn.Linear(6, 1))) for s in range(3)],
    )
    report = mm.evaluate(cohort, {"varied": seeds, "same": seeds[:1] * 3}, shots=3, count=20, calibration=False)
    varied, same = (figure(report, "gain", name, "nearest mean") for name in ("varied", "same"))
    assert varied.high - varied.low > 1.3 * (same.high - same.low)
    assert report.to_frame(episodes=True).query("learner == 'varied'").seed.tolist() == [0] * 20 + [1] * 20 + [2] * 20


def test_the_site_baseline_exposes_confounding():
    cohort = blobs(3)
    confounded = mm.Cohort.from_arrays(cohort.source.array, cohort.table.label, sites=cohort.table.label + " clinic")
    assert figure(mm.evaluate(confounded, shots=1, count=3), "balanced accuracy", "site alone").value == 100


def test_seen_data_is_refused(tmp_path):
    cohort = blobs()
    learner = mm.train(cohort, steps=0, run=tmp_path / "l.run")
    learner.save(tmp_path / "l.safetensors")
    renamed = mm.Cohort.from_arrays(cohort.source.array, cohort.table.label)
    revisited = mm.Cohort.from_arrays(cohort.source.array + 1, cohort.table.label, patients=cohort.table.patient)
    for seen, cause in [(renamed, "same input"), (revisited, "same patient")]:
        for each in (learner, mm.load(tmp_path / "l.safetensors"), mm.adapt(cohort)):
            with pytest.raises(mm.InputError, match=cause):
                mm.evaluate(seen, each)
    with pytest.raises(mm.InputError, match="same input"):
        mm.evaluate(cohort, train_on=cohort)
    moved = (tmp_path / "l.safetensors").rename(tmp_path / "elsewhere.safetensors")
    assert "without its companion file" in str(mm.evaluate(blobs(seed=1), mm.load(moved), count=2))
    with pytest.raises(mm.InputError, match="coarse summary"):
        mm.evaluate(cohort, mm.load(moved))


def test_unknown_patients_are_refused():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=20), "label": list("ab") * 10})
    with pytest.raises(mm.InputError, match="each-row"):
        mm.evaluate(mm.Cohort.read(frame))
    assert mm.evaluate(mm.Cohort.read(frame, patient="each-row"), count=2).data["patients"] == 20


def test_a_request_that_does_not_fit_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("metamed.evaluation.methods.train", None)
    common, rare = blobs().split(classes=["c0", "c1"])
    with pytest.raises(mm.InputError, match="Use shots=11"):
        mm.evaluate(rare, "maml", shots=(1, 70), train_on=common)


def test_new_sites_are_left_out_in_turn():
    report = mm.evaluate(blobs(3, 60, sites=3, shift=2), new_site=True, shots=3, count=5, training={"steps": 0})
    assert set(report.to_frame().learner) == {"ridge", "not adapting", "the new site alone", "pooled retraining"}
    by_site = report.to_frame().query("metric == 'balanced accuracy by site' and learner == 'ridge'")
    assert by_site.of.tolist() == ["s0", "s1", "s2"] and figure(report, "gain", "ridge", "not adapting").low > 0
    assert by_site.value.mean() == pytest.approx(figure(report, "balanced accuracy", "ridge").value)


def test_a_new_site_can_be_tested_without_baselines():
    site, learner = blobs(3, sites=1, seed=1), mm.Ridge().fit(blobs(3))
    report = mm.evaluate(site, learner, new_site=True, shots=1, count=1, baselines=False)
    assert set(report.to_frame().learner) == {"ridge"}


@pytest.mark.parametrize("width", [8, 80], ids=["primal", "dual"])
def test_pooled_retraining_equals_retraining(width):
    rest, site = blobs(3, 20, width=width, sites=2, shift=1).split(sites=["s1"])
    learner, labels = mm.Ridge().fit(rest), site.table.label.to_numpy(str)
    known, here = (learner.embed(each).detach().double().numpy() for each in (rest, site))
    y = pd.get_dummies([*rest.table.label, *labels[:5]]).to_numpy(float)
    reference = Ridge(PENALTY * known.var(0).sum()).fit(np.vstack([known, here[:5]]), y).predict(here[5:])
    answers = PooledRetraining(learner, rest, site).answers(np.arange(5), labels[:5], np.arange(5, 30))
    assert answers.values == pytest.approx(torch.tensor(8 * reference).softmax(1).numpy(), abs=1e-5)


def test_known_and_new_classes_together():
    common, rare = blobs(5, 40, noise=1).split(classes=["c4"])
    report = mm.evaluate(rare, keep_known=True, train_on=common, training={"steps": 0}, shots=5, count=6)
    known, new, both = (
        figure(report, metric, "ridge").value for metric in ("known classes", "new classes", "harmonic mean")
    )
    assert both == pytest.approx(2 * known * new / (known + new)) and min(known, new) > 60


def test_saved_reports_name_nobody(tmp_path):
    common, rare = blobs(sites=2, prefix="=c").split(classes=["=c0", "=c1"])
    report = mm.evaluate(rare, {"=1+1": mm.train(common, steps=1)}, count=3, transductive=True)
    for name in ("r.json", "r.html", "r.csv"):
        report.save(tmp_path / name)
        assert "person-" not in (tmp_path / name).read_text()
    assert json.loads((tmp_path / "r.json").read_text())["figures"] == report.figures
    assert "\n'=1+1," in (tmp_path / "r.csv").read_text()
    assert "Kept step" in str(report) and "Transductive" in str(report)
    with pytest.raises(mm.InputError, match=r"\.html"):
        report.save(tmp_path / "r.docx")
    with pytest.raises(mm.InputError, match="names individuals"):
        mm.evaluate(rare, by="patient")


def test_seen_data_is_refused_where_only_weak_signs_remain(tmp_path):
    counts = [
        mm.Cohort.from_arrays(np.random.default_rng(s).integers(0, 2, (60, 3)), np.arange(60) % 2) for s in (0, 1)
    ]
    learner = mm.train(counts[0], steps=0)
    assert mm.evaluate(counts[1], learner, count=2).figures
    later_visits = mm.Cohort.from_arrays(blobs().source.array + 1, blobs().table.label, patients=blobs().table.patient)
    for seen, by in [
        (counts[0], learner),
        (later_visits, mm.train(mm.Cohort.combine({"a": blobs()}), steps=0)),
        (blobs(seed=1), mm.train(blobs(), steps=0, validate=blobs(seed=1))),
    ]:
        with pytest.raises(mm.InputError, match="figures would be false"):
            mm.evaluate(seen, by)
    mm.train(blobs(), steps=0).save(tmp_path / "l")
    predictor = mm.adapt(blobs(seed=1), mm.load((tmp_path / "l").rename(tmp_path / "alone")))
    with pytest.raises(mm.InputError, match="coarse summary"):
        mm.evaluate(blobs(), predictor)


def test_known_classes_in_another_case_count_as_known():
    learner = mm.train(blobs(3), steps=0)
    lower, upper = (mm.evaluate(blobs(4, seed=1, prefix=p), learner, keep_known=True, count=2) for p in "cC")
    assert figure(upper, "known classes", "ridge").value == pytest.approx(
        figure(lower, "known classes", "ridge").value, abs=15
    )
    assert figure(upper, "sensitivity", "ridge", "c0").value > 50


def test_a_group_of_few_patients_is_not_named():
    cohort = blobs(2, 8).with_column("surname", ["Common"] * 10 + list("ABCDEF"))
    groups = mm.evaluate(cohort, count=3, by="surname").to_frame().query("metric.str.endswith('surname')")
    assert set(groups.of) == {"Common", "(small groups)"}


def test_a_nearly_perfect_score_on_few_patients_stays_uncertain():
    row = figure(mm.evaluate(blobs(2, 10), shots=3, count=60, calibration=False), "balanced accuracy", "ridge")
    assert row.value > 95 and row.low < 87


@pytest.mark.parametrize("name", ["ridge", "mann", "maml"])
@pytest.mark.parametrize("pool", [None, "co-training"])
def test_trials_get_the_answers_of_adapt(name, pool):
    cohort, trial = blobs(3, 8), Trial(4, np.arange(12), np.arange(12, 24), calibrated=True)
    learner, queries = mm.LEARNERS[name](mlp()).fit(blobs(seed=1, prefix="d")).double().eval(), cohort.take(trial.query)
    answers = EmbeddedTrials(learner, cohort, [trial], transductive=bool(pool), pool_method=pool).answers(trial)
    options = {"unlabelled": queries.without_labels(), "pool_method": pool} if pool else {}
    expected = mm.adapt(cohort.take(trial.support), learner, seed=trial.seed, **options).predict_proba(queries)
    np.testing.assert_allclose(answers.values, expected, atol=1e-12)


def test_a_learner_that_reads_vectors_has_each_input_embedded_once():
    counts, learner = [], mm.ProtoNet(mlp()).fit(blobs(seed=1, prefix="d"))
    learner.encoder.register_forward_hook(lambda module, inputs, output: counts.append(len(output)))
    mm.evaluate(blobs(3, 8), learner, shots=(1, 3), count=10, baselines=False)
    assert sum(counts) == 24


def test_a_deterministic_learner_leaves_the_global_generators_alone(monkeypatch):
    learner, seeds = mm.ProtoNet(mlp()).fit(blobs(seed=1, prefix="d")), []
    monkeypatch.setattr(np.random, "seed", seeds.append)
    assert mm.evaluate(blobs(3), learner, count=2).figures and not seeds


def test_the_note_on_a_companion_names_the_model_that_lacked_it(tmp_path):
    mm.train(blobs(), steps=0).save(tmp_path / "l")
    predictor = mm.adapt(blobs(seed=1), mm.load((tmp_path / "l").rename(tmp_path / "alone")))
    assert '"predictor" was made from a model that was opened without' in str(mm.evaluate(blobs(seed=2), predictor))


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        *(("predictor", {name: 2}) for name in ("shots", "ways", "queries", "count", "folds", "overlays")),
        *(("predictor", {name: True}) for name in ("new_site", "keep_known", "transductive")),
        ("predictor", {"train_on": blobs(seed=3)}),
        ("predictor", {"training": {"steps": 1}}),
        ("predictor", {"device": "cpu"}),
        ("trained", {"train_on": blobs(seed=3)}),
        ("trained", {"training": {"encoder": "conv4"}}),
        ("trained", {"keep_known": True, "ways": 2}),
        ("untrained", {"threshold": {"c0": 0.2}}),
        ("untrained", {"folds": 2, "shots": 1}),
    ],
    ids=str,
)
def test_an_option_that_cannot_apply_is_refused(learner, options):
    given = {"predictor": mm.adapt(blobs(3, 2)), "trained": mm.Ridge().fit(blobs(2)), "untrained": "ridge"}
    with pytest.raises(mm.InputError, match=f"{list(options)[-1]}="):
        mm.evaluate(blobs(3, seed=1), given[learner], **options)


def test_given_episodes_take_no_other_shots():
    with pytest.raises(mm.InputError, match="episodes already"):
        mm.evaluate(mm.ClassEpisodes(blobs(3), shots=1, count=2), shots=5)
