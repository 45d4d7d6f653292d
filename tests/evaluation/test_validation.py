"""A validation report equals scikit-learn's figures on the same predictions."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from toys import blobs, first

import metamed as mm
from metamed.evaluation.report import plots
from metamed.evaluation.tasks import overlap

pytestmark = pytest.mark.slow


def values(report, learner="predictor"):
    return report.to_frame().query("learner == @learner").set_index(["metric", "of"])


@pytest.fixture(scope="module")
def site():
    """A predictor, and patients among whom one class is rare."""
    support, rest = first(blobs(3, 100, noise=2), 8)
    return mm.adapt(support), rest.take((rest.table.label != "c0") | (rest.table.index < 75))


@pytest.mark.parametrize(("threshold", "kept"), [(None, None), ({"c1": 0.2}, None), (None, {"c0": 0.9})])
def test_every_figure_is_of_the_rule_that_predict_follows(site, threshold, kept):
    predictor, tested = site
    predictor = predictor.calibrated(blobs(3, 20, noise=2, seed=1), sensitivity=kept) if kept else predictor
    truth, guesses = tested.table.label.to_numpy(str), np.array(predictor.predict(tested, threshold=threshold))
    report = mm.evaluate(tested, predictor, threshold=threshold)
    found = values(report).value
    assert found["balanced accuracy", ""] == pytest.approx(100 * metrics.balanced_accuracy_score(truth, guesses))
    for name in predictor.classes:
        tn, fp, fn, tp = metrics.confusion_matrix(truth == name, guesses == name).ravel()
        counts = {"true negatives": tn, "false positives": fp, "false negatives": fn, "true positives": tp}
        rates = {"sensitivity": tp / (tp + fn), "specificity": tn / (tn + fp)}
        rates |= {"positive predictive value": tp / (tp + fp), "negative predictive value": tn / (tn + fn)}
        assert {metric: found[metric, name] for metric in counts} == counts
        assert {metric: found[metric, name] / 100 for metric in rates} == pytest.approx(rates)
        assert report.confusion[0]["percent"][name][name] == pytest.approx(100 * rates["sensitivity"])


@pytest.mark.parametrize("prevalence", [None, 0.01])
def test_probabilities_are_measured_at_the_real_prevalence(site, prevalence):
    predictor, tested = site
    ill, risks = (tested.table.label == "c0").to_numpy(), predictor.predict_proba(tested)[:, 0]
    weights = np.where(ill, prevalence / ill.mean(), (1 - prevalence) / (~ill).mean()) if prevalence else 1 + 0 * risks
    report = mm.evaluate(tested, predictor, prevalence=prevalence and {"c0": prevalence})
    found = values(report).value.xs("c0", level="of")
    assert found["AUROC"] == pytest.approx(100 * metrics.roc_auc_score(ill, risks))
    assert found["Brier score"] == pytest.approx(metrics.brier_score_loss(ill, risks, sample_weight=weights))
    assert found["average precision"] == pytest.approx(
        100 * metrics.average_precision_score(ill, risks, sample_weight=weights)
    )
    line = LogisticRegression(C=1e9, tol=1e-9).fit(logit(risks)[:, None], ill, weights)
    assert found["calibration slope"] == pytest.approx(line.coef_.item(), abs=1e-3)
    assert found["calibration intercept"] == pytest.approx(line.intercept_.item(), abs=1e-3)
    shifted = expit(logit(risks) + found["calibration intercept at slope 1"])
    assert np.average(shifted, weights=weights) == pytest.approx(np.average(ill, weights=weights))
    row = next(each for each in report.curves[0]["thresholds"] if each["threshold"] == 0.2)
    tn, fp, fn, tp = metrics.confusion_matrix(ill, risks >= 0.2, sample_weight=weights, normalize="all").ravel()
    assert row["net benefit"] == pytest.approx(100 * (tp - fp / 4))
    assert row["negative predictive value"] == pytest.approx(100 * tn / (tn + fn))


def test_the_interval_of_the_calibration_slope_is_as_wide_as_a_bootstrap(site):
    predictor, tested = site
    ill, stated = (tested.table.label == "c1").to_numpy(), logit(predictor.predict_proba(tested)[:, 1:2])
    draws = np.random.default_rng(0).integers(len(ill), size=(60, len(ill)))
    slopes = [LogisticRegression(C=1e9).fit(stated[rows], ill[rows]).coef_.item() for rows in draws]
    row = values(mm.evaluate(tested, predictor)).loc["calibration slope", "c1"]
    assert row.high - row.low == pytest.approx(3.92 * np.std(slopes), rel=0.3)


def test_sets_flags_and_subgroups_are_counted(site):
    predictor, tested = site
    ages = np.random.default_rng(0).integers(20, 89, len(tested))
    found = values(mm.evaluate(tested.with_column("age", [">89"] * 6 + ages[6:].tolist()), predictor, by="age")).value
    truth, guesses = tested.table.label.to_numpy(str), np.array(predictor.predict(tested))
    held = [label in each for label, each in zip(truth, predictor.predict_set(tested), strict=True)]
    assert found["within the 90% set", ""] == pytest.approx(100 * np.mean(held))
    assert found["flagged as unusual", ""] == pytest.approx(100 * predictor.unusual(tested).mean())
    sizes = found["patients by age"]
    assert len(sizes) == 5 and sizes[">89"] == 6 and sizes.sum() == len(tested)
    band = sizes.index[0]
    young = (ages <= int(band.removeprefix("up to "))) & (np.arange(len(ages)) >= 6)
    recalls = metrics.recall_score(truth[young] == "c1", guesses[young] == "c1", average=None)
    assert [found[f"{rate} of c1 by age", band] for rate in ("specificity", "sensitivity")] == pytest.approx(
        100 * recalls
    )


def test_predictors_are_compared_in_pairs_and_a_class_that_one_lacks_counts_as_missed(site):
    predictor, tested = site
    partial = mm.adapt(blobs(2, 8, noise=2, seed=1))
    report = mm.evaluate(tested, {"as received": partial, "adapted": predictor})
    old, new = (values(report, name) for name in ("as received", "adapted"))
    lacking = tested.table.label == "c2"
    assert old.value["false negatives", "c2"] == lacking.sum() and f"misses {lacking.sum()} cases" in str(report)
    recalls = metrics.recall_score(tested.table.label, partial.predict(tested), average=None)
    assert old.value["balanced accuracy", ""] == pytest.approx(100 * recalls.mean())
    gain = new.loc["gain", "as received"]
    assert gain.value == pytest.approx(new.value["balanced accuracy", ""] - 100 * recalls.mean())
    assert gain.low < gain.value < gain.high
    for name, figures in ("as received", old), ("adapted", new):
        assert f'"{name}": balanced accuracy {figures.value["balanced accuracy", ""]:.1f}' in report.summary["Accuracy"]
    with pytest.raises(mm.InputError, match="answers with"):
        mm.evaluate(blobs(2, seed=2, prefix="other "), predictor)


def test_folds_test_every_patient_once_and_keep_each_on_one_side(monkeypatch):
    cohort, supports = blobs(2, 9, each=2, noise=2), []

    def adapt(support, *args, **options):
        supports.append(support)
        return mm.adapt(support, *args, **options)

    monkeypatch.setattr("metamed.evaluation.tasks.base.adapt", adapt)
    found = values(mm.evaluate(cohort, folds=3), "ridge").value
    held = [cohort.take(~cohort.table.patient.isin(support.table.patient)) for support in supports]
    assert sorted(np.concatenate([each.rows for each in held])) == list(range(36))
    risks = np.concatenate([mm.adapt(a).predict_proba(b)[:, 1] for a, b in zip(supports, held, strict=True)])
    ill = pd.concat([each.table.label for each in held]) == "c1"
    assert found["AUROC", ""] == pytest.approx(100 * metrics.roc_auc_score(ill, risks))
    with pytest.raises(mm.InputError, match="folds=9"):
        mm.evaluate(cohort, folds=10)


def test_folds_take_numbers_and_findings():
    x = np.random.default_rng(0).uniform(-1, 1, (60, 3))
    number = values(mm.evaluate(mm.Cohort.from_arrays(x, x[:, 0]), folds=2), "ridge").value
    findings = values(mm.evaluate(mm.Cohort.from_arrays(x, x[:, :2] > 0), folds=2), "ridge").value
    assert number["mean absolute error", ""] < 0.25 and findings["AUROC", ""] > 90
    assert findings["true positives"].sum() + findings["false negatives"].sum() == (x[:, :2] > 0).sum()


def test_a_findings_report_follows_its_threshold():
    x = np.random.default_rng(0).normal(size=(100, 4))
    support, tested = mm.Cohort.from_arrays(x[:, 1:], x[:, 1:3] + x[:, :1] > 0).split(share=0.7)
    predictor, name = mm.adapt(support), support.classes[0]
    found = values(mm.evaluate(tested, predictor, threshold={name: 0.3})).value
    called = sum(name in each for each in predictor.predict(tested, threshold={name: 0.3}))
    assert found["true positives", name] + found["false positives", name] == called


def test_an_organ_of_twice_the_size_shows_in_its_volume_and_hd95():
    truth, found = np.zeros((2, 1, 40, 40), bool)
    truth[0, 10:20, 10:20] = found[0, 10:20, 10:30] = True
    figures = dict(zip(overlap.FIGURES, overlap._figures(truth, found, (1, 2, 2), 4), strict=True))
    assert [figures[name] for name in ("true volume", "predicted volume", "volume error", "HD95")] == [
        400,
        800,
        100,
        20,
    ]


def test_a_report_of_masks_lists_each_case(tmp_path):
    rng, rows = np.random.default_rng(0), ["path,mask,patient"]
    for number in range(3):
        mask = np.zeros((32, 32), "uint8")
        mask[8 : 16 + 4 * number, 8:24] = 1
        Image.fromarray((rng.integers(0, 50, mask.shape) + 150 * mask).astype("uint8")).save(tmp_path / f"{number}.png")
        Image.fromarray(mask).save(tmp_path / f"m{number}.png")
        rows.append(f"{number}.png,m{number}.png,p{number}")
    (tmp_path / "scans.csv").write_text("\n".join(rows))
    learner = mm.Ridge(mm.Dense("test_vit", weights=False, size=32))
    report = mm.evaluate(mm.Cohort.read(tmp_path / "scans.csv"), learner, folds=2)
    cases = pd.DataFrame(report.cases)
    assert cases.set_index("row")["true volume"].to_dict() == {0: 128, 1: 192, 2: 256}
    errors = 100 * (cases["predicted volume"] / cases["true volume"] - 1).abs()
    assert errors.is_monotonic_decreasing and "largest errors of volume" in str(report)
    assert values(report, "ridge").value["volume error", ""] == pytest.approx(errors.mean())


def test_a_report_is_saved_as_pictures_and_shown_in_a_notebook(tmp_path):
    mm.adapt(blobs(2, 5, noise=2)).save(tmp_path / "p", purpose="Finds <c1>")
    report = mm.evaluate(blobs(2, 20, noise=2, seed=1), mm.load(tmp_path / "p"))
    for suffix, start in {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}.items():
        report.save(file := tmp_path / f"r.{suffix}")
        assert file.read_bytes().startswith(start) and plots.is_plot(file)
    assert all(f"c1: {name}" in (tmp_path / "r.svg").read_text() for name in ("ROC", "calibration", "decision curve"))
    shown = report._repr_html_()
    assert "Finds &lt;c1&gt;" in shown and "Other thresholds" in shown and "<html" not in shown
    assert hashlib.sha256((tmp_path / "p").read_bytes()).hexdigest() in shown
    report.save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["curves"] == report.curves
    with pytest.raises(mm.InputError, match="curves"):
        report.save(tmp_path / "r.png", plot="shots")
