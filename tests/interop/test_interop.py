import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch.nn.functional import cross_entropy
from toys import blobs, first, mlp

import metamed as mm
from metamed.interop import sklearn as bridge

pytestmark = pytest.mark.slow


def taskset(l2l, *transforms):
    items = torch.utils.data.TensorDataset(torch.tensor(blobs().source.array), torch.arange(72) % 6)
    dataset = l2l.data.MetaDataset(items)
    made = [getattr(l2l.data.transforms, name)(dataset, *rest) for name, *rest in (*transforms, ["LoadData"])]
    return l2l.data.Taskset(dataset, made, num_tasks=5)


@pytest.mark.parametrize(
    "transforms",
    [[("FilterLabels", [0, 1, 2, 3]), ("NWays", 3), ("KShots", 4)], [("FusedNWaysKShots", 3, 4, False, [0, 1, 2, 3])]],
)
def test_their_task_sets_feed_our_verbs(l2l, transforms):
    learner = mm.train(taskset(l2l, *transforms), "protonet", validate=False)
    training = learner.record.facts["training"]
    assert (training["ways"], training["shots"], training["steps"]) == ([3, 3], [2, 2], 5)
    assert learner.prior.classes == ["0", "1", "2", "3"]
    report = mm.evaluate(taskset(l2l, ("FilterLabels", [4, 5]), ("NWays", 2), ("KShots", 2)), learner)
    assert list(report.data["classes"]) == ["4", "5"] and set(report.to_frame().shots) == {1}


def test_our_episodes_feed_their_maml(l2l):
    (x, y), (queries, truth) = mm.as_batches(mm.ClassEpisodes(blobs(), ways=3)[0])
    fast = l2l.algorithms.MAML(torch.nn.Linear(8, 3), lr=0.5).clone()
    for _ in range(10):
        fast.adapt(cross_entropy(fast(x), y))
    assert (fast(queries).argmax(1) == truth).float().mean() > 0.9


def test_meta_curvature_plugs_into_our_inner_loop(l2l):
    curved = mm.MAML(mlp(), inner_steps=2, transform=l2l.optim.transforms.MetaCurvatureTransform)
    mm.testing.check_learner(curved)
    plain, episode = mm.MAML(mlp(), inner_steps=2), mm.ClassEpisodes(blobs())[0]
    trained = mm.train(blobs(), curved, steps=3, validate=False)
    assert curved.fit(blobs()).loss(episode).item() == pytest.approx(plain.fit(blobs()).loss(episode).item())
    assert not torch.equal(trained.rule.transforms[1].mc_in, torch.eye(12))


def test_the_classifier_works_in_pipelines_and_cross_validation():
    x, y = blobs(12, noise=0.3).source.array, np.arange(144) % 12 * 10
    pipeline = make_pipeline(StandardScaler(), mm.FewShotClassifier("protonet"))
    assert cross_val_score(pipeline, x, y, cv=3).min() > 0.9
    assert (pipeline.fit(x, y).classes_[pipeline.predict_proba(x).argmax(1)] == pipeline.predict(x)).all()
    assert cross_val_score(mm.FewShotClassifier(), pd.DataFrame(x, columns=list("abcdefgh")), y, cv=2).min() > 0.7


def test_the_classifier_takes_paths_and_a_trained_learner(lesions):
    common, rare = lesions.split(classes=["plain", "oval"])
    learner, support = mm.train(common, encoder=mm.Conv4(width=4), steps=0, validate=False), first(rare, 4)[0]
    paths = [rare.source.locations[row] for row in rare.rows]
    classifier = mm.FewShotClassifier(learner).fit(
        [rare.source.locations[row] for row in support.rows], support.table.label
    )
    assert classifier.predict(paths).tolist() == mm.adapt(support, learner).predict(rare)


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_scikit_learns_own_checks():
    check_estimator(mm.FewShotClassifier())


def test_patients_are_routed_to_each_clone_which_shares_the_learner(monkeypatch):
    seen = []
    monkeypatch.setattr(bridge, "adapt", lambda *given, **more: seen.append(given) or mm.adapt(*given, **more))
    cohort, learner = blobs(3, 4, each=2), mm.train(blobs(), steps=0, validate=False)
    routed = dict.fromkeys(["groups", "patients"], cohort.table.patient)
    with config_context(enable_metadata_routing=True):
        model = mm.FewShotClassifier(learner).set_fit_request(patients=True)
        cross_val_score(model, cohort.source.array, cohort.table.label, cv=GroupKFold(2), params=routed)
    assert [(len(each), each.table.patient.nunique(), given is learner) for each, given in seen] == [(12, 6, True)] * 2


def test_arrays_and_frames_stand_in_for_each_other():
    x, y = blobs().source.array, blobs().table.label
    frame = pd.DataFrame(x, columns=list("abcdefgh"))
    for given, other in [(x, frame), (frame, x)]:
        model = mm.FewShotClassifier().fit(given, y)
        with pytest.warns(UserWarning, match="feature names"):
            assert model.predict_proba(other) == pytest.approx(model.predict_proba(given))
