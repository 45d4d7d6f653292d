"""A figure depends on its learner, episodes and seed alone, and outside methods get the same test."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier
from toys import blobs, first, mlp

import metamed as mm
from metamed.evaluation.embedded import EmbeddedTrials
from metamed.evaluation.trials import Trial

pytestmark = pytest.mark.slow

QUICK = {"baselines": False, "calibration": False}


def by_episode(report, name, shots=None):
    rows = report.to_frame(episodes=True)
    return rows[(rows.learner == name) & ((rows.shots == shots) | (shots is None))].iloc[:, -1].tolist()


def fitted(kind):
    return kind(mlp()).fit(blobs(seed=1, prefix="d")).eval()


class Noisy(mm.ProtoNet):
    def adapt(self, support):
        return super().adapt(mm.Samples(support.inputs + 3 * torch.randn_like(support.inputs), support.y))


class SometimesScaling(mm.ProtoNet):
    def adapt(self, support):
        return super().adapt(mm.Samples(support.inputs * (1 + 3 * support.y[0, 1]), support.y))


class SometimesTuning(mm.ProtoNet):
    def adapt(self, support):
        state = super().adapt(support)
        if not support.y[0, 1]:
            return state
        with torch.enable_grad():
            encoder = self.encoder if support.y[1, 2] else copy.deepcopy(self.encoder)
            steps = torch.autograd.grad(encoder(support.inputs).square().sum(), list(encoder.parameters()))
        return {name: value + steps[0].norm().tanh() for name, value in state.items()}


@pytest.mark.parametrize("kind", [SometimesScaling, SometimesTuning])
def test_a_learner_that_needs_its_encoder_only_in_later_trials_gets_it(kind):
    cohort, learner = blobs(3, 8), fitted(kind)
    trials = [
        Trial(1, np.array(rows), np.arange(12, 24), calibrated=True) for rows in ([0, 1, 2], [1, 2, 0], [1, 0, 2])
    ]
    embedded = EmbeddedTrials(learner, cohort, trials)
    for trial in trials:
        expected = mm.adapt(cohort.take(trial.support), learner).predict_proba(cohort.take(trial.query))
        np.testing.assert_allclose(embedded.answers(trial).values, expected, atol=1e-5)


def test_random_adaptation_depends_on_the_seed_and_not_on_what_else_is_asked():
    cohort, noisy = blobs(3), fitted(Noisy)
    alone = mm.evaluate(cohort, {"noisy": noisy}, shots=3, count=4, **QUICK)
    beside = mm.evaluate(cohort, {"other": noisy, "noisy": noisy}, shots=(1, 3), count=4, **QUICK)
    assert by_episode(alone, "noisy") == by_episode(beside, "noisy", 3)
    episodes = mm.ClassEpisodes(cohort, shots=3, count=4)
    assert by_episode(mm.evaluate(episodes, {"noisy": noisy}, seed=1, **QUICK), "noisy") != by_episode(alone, "noisy")


def test_a_new_sites_figure_does_not_depend_on_other_shots():
    rest, site = blobs(3, 24, sites=2, noise=2).split(sites=["s1"])
    scarce = site.take((site.table.label != "c0") | (site.table.groupby("label").cumcount() < 3))
    learner = mm.Ridge().fit(rest)
    alone, beside = (mm.evaluate(scarce, learner, new_site=True, shots=s, count=3, **QUICK) for s in (1, (1, 5)))
    assert alone.figures == [row for row in beside.figures if row["shots"] == 1]


def test_episodes_are_reported_under_the_shots_that_they_had():
    episodes = mm.ClassEpisodes(blobs(3), shots=(1, 3), count=8)
    rows = mm.evaluate(episodes, **QUICK).to_frame(episodes=True).sort_values("episode")
    assert rows.shots.tolist() == [len(support.y) // 3 for support, _ in episodes]


def test_a_transductive_learner_can_get_the_true_support_set():
    sizes = set()

    class Watching(mm.ProtoNet):
        def adapt(self, support):
            sizes.add((len(support.y), len(support.unlabelled)))
            return super().adapt(support)

    mm.evaluate(blobs(3), fitted(Watching), shots=2, queries=4, count=2, transductive=True, pool_method="none", **QUICK)
    assert sizes == {(6, 12)}
    with pytest.raises(mm.InputError, match="transductive=True"):
        mm.evaluate(blobs(3), pool_method="none")


def test_only_an_unfitted_learner_is_called_untrained():
    report = mm.evaluate(blobs(3), {"own": fitted(mm.ProtoNet), "new": "protonet"}, shots=1, count=1, **QUICK)
    assert "new: Not trained" in str(report) and "own: Not trained" not in str(report)


def test_a_column_that_states_the_label_is_refused():
    frame = pd.DataFrame({"label": ["ill", "well"] * 30, "treated": [1, 0] * 30, "age": np.arange(60) % 7})
    with pytest.raises(mm.InputError, match='"treated" gives the label away'):
        mm.evaluate(mm.Cohort.read(frame, patient="each-row"))


def test_false_alarms_weigh_by_the_prevalence():
    support, tested = first(blobs(3, 60, noise=3), 5)
    predictor, shares = mm.adapt(support), {"c0": 0.05, "c1": 0.9, "c2": 0.05}
    called = pd.Series(np.equal(predictor.predict(tested), "c0")).groupby(tested.table.label).mean() * pd.Series(shares)
    rows = mm.evaluate(tested, predictor, prevalence=shares).to_frame().set_index(["metric", "of"]).value
    assert rows["positive predictive value", "c0"] == pytest.approx(100 * called["c0"] / called.sum())


@pytest.mark.parametrize("estimator", [SVC(), LogisticRegression(), KNeighborsClassifier(2)], ids=str)
def test_an_estimator_scores_as_it_does_by_hand(estimator):
    episodes, learner = mm.ClassEpisodes(blobs(noise=2), ways=4, shots=2, count=5), fitted(mm.ProtoNet)
    by_hand = []
    for support, query in episodes:
        examples, asked = (learner.embed(side.cohort).detach().double().numpy() for side in (support, query))
        guesses = estimator.fit(examples, support.cohort.table.label.tolist()).predict(asked)
        by_hand.append(100 * balanced_accuracy_score(query.cohort.table.label, guesses))
    report = mm.evaluate(episodes, {"ours": learner, "theirs": estimator}, **QUICK)
    assert by_episode(report, "theirs") == pytest.approx(by_hand)


def test_estimators_are_seeded_and_take_other_labels():
    once, again = (mm.evaluate(blobs(3, noise=2), ExtraTreeClassifier(), shots=3, count=3, **QUICK) for _ in "ab")
    assert by_episode(once, "ExtraTreeClassifier") == by_episode(again, "ExtraTreeClassifier")
    x = np.random.default_rng(0).uniform(-1, 1, (80, 3))
    line = mm.evaluate(mm.Cohort.from_arrays(x, x[:, 0]), {"line": LinearRegression()}, count=2, **QUICK)
    assert max(by_episode(line, "line")) < 1e-4
    findings = mm.evaluate(mm.Cohort.from_arrays(x, x[:, :2] > 0), {"svm": SVC()}, count=2, **QUICK)
    assert min(by_episode(findings, "svm")) > 90
    with pytest.raises(mm.InputError, match='"near" fails on 3 examples'):
        mm.evaluate(blobs(3), {"near": KNeighborsClassifier(5)}, shots=1, count=1)


def test_a_latex_table_has_methods_as_rows_with_paired_gains_and_keeps_names_as_text(tmp_path):
    learners = {"ours": "ridge", r"\input{x} & 5% β≥": "protonet"}
    report = mm.evaluate(blobs(4, noise=2), learners, ways=2, shots=(1, 3), count=4, calibration=False)
    report.save(tmp_path / "table.tex")
    text = (tmp_path / "table.tex").read_text()
    lines = [line[2:].split(" & ") for line in text.splitlines() if line.startswith("{}")]
    assert [line[0] for line in lines[:2]] == ["ours", r"\textbackslash{}input\{x\} \& 5\% $\beta$$\ge$"]
    cells = [[re.search(r"-?\d+\.\d|$", cell.replace("$-$", "-"))[0] or 0 for cell in line[1:]] for line in lines]
    values, gains = np.hsplit(np.array(cells, float), 2)
    assert gains == pytest.approx(values[0] - values, abs=0.16)
    assert [["textbf" in cell for cell in line[1:3]] for line in lines] == (values == values.max(axis=0)).tolist()
    assert "2-way" in text and "2-way" in str(report) and "dagger" in lines[0][1] and "starting weights" in text


def test_the_two_logistic_regressions_get_what_their_names_say():
    episodes, learner = mm.ClassEpisodes(blobs(noise=1.5), ways=3, shots=3, count=5), fitted(mm.ProtoNet)
    report = mm.evaluate(episodes, learner, calibration=False)
    sorts = {"raw inputs": lambda side: side.source.array[side.rows], "the learner's vectors": learner.embed}
    for name, vectors in sorts.items():
        by_hand = []
        for support, query in episodes:
            known, asked = (torch.as_tensor(vectors(side.cohort)).detach().numpy() for side in (support, query))
            scale = known.var(axis=0).sum() ** 0.5
            model = LogisticRegression(C=10, tol=1e-8).fit(known / scale, support.cohort.table.label.tolist())
            by_hand.append(100 * balanced_accuracy_score(query.cohort.table.label, model.predict(asked / scale)))
        assert by_episode(report, f"logistic regression on {name}") == pytest.approx(by_hand)


def test_a_sweep_gets_a_row_for_each_setting_and_seeds_share_one():
    sweep = [mm.MAML(mlp(seed=seed), inner_lr=rate, test_steps=1) for rate in (0.01, 0.1) for seed in (0, 1)]
    wide = mm.ProtoNet(torch.nn.Linear(8, 9))
    methods = {"maml": sweep, "net": [mm.ProtoNet(mlp()), wide], "svm": [SVC(C=1), SVC(C=2), SVC(C=2, random_state=1)]}
    methods["pipe"] = [make_pipeline(SVC()), make_pipeline(SVC(random_state=1)), make_pipeline(Normalizer(), SVC())]
    report = mm.evaluate(blobs(3), methods, shots=1, count=1, **QUICK)
    assert {name: len(seeds) for name, seeds in report.learners.items()} == {
        "maml (inner_lr=0.01)": 2,
        "maml (inner_lr=0.1)": 2,
        "net (encoder=no. 1)": 1,
        "net (encoder=no. 2)": 1,
        "svm (C=1)": 1,
        "svm (C=2)": 2,
        "pipe (steps=no. 1)": 2,
        "pipe (steps=no. 2)": 1,
    }


def test_episodes_of_any_way_and_any_shot_get_a_mean_over_all():
    episodes = mm.ClassEpisodes(blobs(noise=2), ways=(2, 5), shots=(1, 4), count=30)
    report = mm.evaluate(episodes, **QUICK)
    mean = np.mean(by_episode(report, "ridge"))
    assert report.to_frame().query("shots == 'any'").value.iloc[0] == pytest.approx(mean)
    assert f"any-shot: balanced accuracy {mean:.1f}" in str(report) and "2- to 5-way" in report.headline


def test_calibration_in_episodes_follows_the_prevalence():
    cohort, options = blobs(2, 30, noise=3), {"shots": 2, "count": 4, "baselines": False}
    even, half, rare = (mm.evaluate(cohort, prevalence=each, **options) for each in (None, {"c0": 0.5}, {"c0": 0.01}))
    assert even.reliability == half.reliability != rare.reliability


def test_an_episode_of_combined_sets_is_of_one_set():
    both = mm.Cohort.combine({"a": blobs(2), "b": blobs(2, seed=1)})
    report = mm.evaluate(both, shots=1, count=6, **QUICK)
    assert (report.settings["classes an episode"], len(report.confusion[0]["percent"])) == (2, 4)
