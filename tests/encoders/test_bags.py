import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from toys import accuracy

import metamed as mm


def slides(count=60, seed=0):
    """Synthetic bags of 1 to 12 rows. Every second bag has one row that stands out."""
    rng = np.random.default_rng(seed)
    bag = np.arange(count).repeat(rng.integers(1, 13, count))
    witness = (np.diff(bag, prepend=-1) > 0) & (bag % 2 == 1)
    frame = pd.DataFrame(rng.normal(size=(len(bag), 3)) + np.outer(witness, [6, 0, 0]), columns=["a", "b", "c"])
    frame = frame.assign(slide=[f"s{seed}-{each}" for each in bag], label=np.array(["benign", "tumour"])[bag % 2])
    order = rng.permutation(len(frame))
    return frame.iloc[order].reset_index(drop=True), witness[order]


def read(frame):
    return mm.Cohort.read(frame, bag="slide", patient="each-row")


def test_a_bag_is_one_row_and_its_name_is_no_feature():
    frame, _ = slides()
    cohort = read(frame)
    assert cohort.table.bag.tolist() == frame.slide.unique().tolist() and cohort.table.patient.is_unique
    assert cohort.table.instances.sum() == len(frame) and list(cohort.source.instances.columns) == ["a", "b", "c"]
    frame.loc[frame.slide.duplicated().idxmax(), "label"] = "other"
    with pytest.raises(mm.InputError, match=r'The bag "s0-\d+" has several labels'):
        read(frame)


def test_a_patients_bags_stay_on_one_side():
    frame, _ = slides()
    cohort = mm.Cohort.read(frame.assign(patient=frame.slide.str[:4]), bag="slide")
    rest, held = cohort.split(share=0.3)
    assert len(rest) + len(held) == 60 and not set(rest.table.patient) & set(held.table.patient)


def test_poolings_are_numpys():
    cohort = read(slides(6)[0])
    encoder = mm.ProtoNet(mm.Bag(pooling=["mean", "max", "spread", "attention"])).setup(cohort).encoder
    pooled = encoder(encoder.prepare(cohort)).detach()
    for row, vector in enumerate(pooled):
        x = encoder.inner(encoder.prepare(cohort.take([row]))[0, :, 1:]).detach().numpy()
        np.testing.assert_allclose(vector, np.r_[x.mean(0), x.max(0), x.std(0), x.mean(0)], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [None, "bag-max", "bag-attention"])
def test_bags_are_learned_and_their_witnesses_found(encoder, tmp_path):
    learner = mm.train(read(slides()[0]), encoder=encoder, steps=60 if encoder else 1, lr=0.03, validate=False)
    mm.adapt(read(slides(10, seed=1)[0]), learner).save(tmp_path / "p.safetensors")
    predictor, (frame, witness) = mm.load(tmp_path / "p.safetensors"), slides(seed=2)
    assert accuracy(predictor, read(frame)) > 0.9
    scores = np.concatenate(predictor.instance_scores(frame.drop(columns="label")))
    assert roc_auc_score(witness[np.argsort(pd.factorize(frame.slide)[0], kind="stable")], scores[:, 1]) > 0.98


def test_an_answer_depends_on_neither_padding_nor_order():
    frame, _ = slides()
    predictor, cohort = mm.adapt(read(frame).take(range(20))), read(frame)
    together = predictor.predict_proba(cohort)
    for row in (30, 31):
        alone = frame[frame.slide == cohort.table.bag[row]].iloc[::-1]
        np.testing.assert_allclose(predictor.predict_proba(alone)[0], together[row], atol=1e-5)
    updated = mm.adapt(cohort.take(range(10))).update(cohort.take(range(10, 20)))
    np.testing.assert_allclose(updated.predict_proba(cohort), together, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["maml", "transformer"])
def test_the_contract_holds_for_bags_of_pictures(learner):
    rng, bags = np.random.default_rng(0), np.arange(24).repeat(np.arange(24) % 3 + 1)
    cohort = mm.Cohort.from_arrays(rng.random((len(bags), 1, 16, 16), dtype="float32"), bags % 2, bags=bags)
    torch.manual_seed(0)
    mm.testing.check_learner(mm.LEARNERS[learner](mm.Bag(mm.Conv4(1, 4), "attention")), cohort)


def test_folders_are_bags(tmp_path):
    rng = np.random.default_rng(0)
    for slide in range(6):
        (folder := tmp_path / ("dark", "light")[slide % 2]).mkdir(exist_ok=True)
        for patch in range(2):
            pixels = rng.integers(60, size=(16, 16), dtype="uint8") + np.uint8(150 * (slide % 2))
            Image.fromarray(pixels).save(folder / f"slide{slide}_{patch}.png")
    cohort = mm.Cohort.read(tmp_path, bag=r"^(slide\d)")
    predictor = mm.adapt(cohort, encoder="conv4")
    assert len(cohort) == 6 and predictor.predict([tmp_path / "light", tmp_path / "dark"]) == ["light", "dark"]
    with pytest.raises(mm.InputError, match="takes bags"):
        predictor.predict([tmp_path / "dark/slide0_0.png"])


@torch.no_grad()
def test_the_kernel_pool_is_the_set_kernel():
    cohort = read(slides(8)[0])
    encoder = mm.ProtoNet(mm.Bag(pooling="kernel")).setup(cohort).encoder
    bags = [
        torch.nn.functional.normalize(encoder.inner(encoder.prepare(cohort.take([row]))[0, :, 1:])) for row in range(8)
    ]
    kernel = torch.tensor([[(-2 * torch.cdist(a, b) ** 2).exp().mean() for a in bags] for b in bags])
    pooled = torch.nn.functional.normalize(encoder(encoder.prepare(cohort))).detach()
    torch.testing.assert_close(pooled @ pooled.T, kernel / kernel.diag().outer(kernel.diag()).sqrt(), atol=0.06, rtol=0)


def test_bags_of_any_size_adapt_to_a_new_site(monkeypatch):
    monkeypatch.setattr("metamed.training.sites._EPISODES", 4)
    frame, _ = slides(80)
    cohort = read(frame.assign(site=np.where(frame.slide.str[3:].astype(int) < 40, "north", "south")))
    learner, new = mm.train(cohort, encoder="bag-max", steps=1, validate=False), read(slides(seed=1)[0])
    assert learner.record.facts["site_settings"] and accuracy(mm.adapt(new.take(range(6)), learner), new) > 0.9
