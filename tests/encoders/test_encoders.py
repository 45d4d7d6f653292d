import stat

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from cohort_files import OBO
from PIL import Image
from toys import accuracy, first

import metamed as mm
from metamed.backbones import cache, encode
from metamed.encoders.pictures.extractors import Features
from metamed.nn.whitening import LENGTH, Whitening
from tasksets.common.cache import cache_folder


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("private-folder") / "vit.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    return file


@pytest.fixture
def encoded(monkeypatch, tmp_path):
    """Starts with empty caches, and counts the pictures that go through an extractor."""
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(encode, "FEATURES", cache.FeatureCache())
    counts, extractor = [], Features.__call__
    monkeypatch.setattr(Features, "__call__", lambda self, batch: counts.append(len(batch)) or extractor(self, batch))
    return counts


def frozen(cohort, **options):
    encoder = mm.Pretrained("test_vit", size=64, **options)
    encoder.setup(cohort)
    return encoder


def test_whitening_equals_the_inverse_root_of_the_shrunk_covariance():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 4
    x = rng.normal(size=(200, 6)) * [5, 1, 1, 3, 1, 1] + rng.normal(size=(4, 6))[labels]
    whitening = Whitening([2, 4], shrinkage=0.05).double()
    whitening.fit(torch.tensor(x), torch.tensor(labels))
    z = np.hstack([part / np.linalg.norm(part, axis=1, keepdims=True) for part in np.split(x - x.mean(0), [2], axis=1)])
    within = sum(np.cov(z[labels == label].T) for label in range(4))
    values, vectors = np.linalg.eigh(within + 0.05 * np.trace(within) * np.eye(6))
    expected = z @ vectors / np.sqrt(values) @ vectors.T
    expected *= LENGTH / np.linalg.norm(expected, axis=1, keepdims=True)
    assert whitening(torch.tensor(x)).detach().numpy() == pytest.approx(expected)


def test_the_backbone_pools_timms_own_tokens(lesions, weights, offline):
    reference = timm.create_model("test_vit", pretrained=True, pretrained_cfg_overlay={"file": weights}, img_size=64)
    picture = torch.rand(1, 3, 64, 64)
    tokens = reference.eval().forward_features((picture - 0.5) / 0.5)[0, 1:].view(4, 4, -1)
    encoder = frozen(lesions, weights=weights, depths=1, pools=("mean", "centre"))
    features = encoder.prepared_layout.split(encoder.prepare_pixels(picture))["pooled"][0]
    assert torch.allclose(features, torch.cat([tokens.mean((0, 1)), tokens[1:3, 1:3].mean((0, 1))]), atol=1e-5)


def test_features_are_cached_by_content_and_weights(lesions, weights, encoded, tmp_path, monkeypatch):
    some, encoder = lesions.take(range(6)), frozen(lesions, weights=weights)
    features = encoder.prepare(some)
    monkeypatch.setattr(encode, "FEATURES", cache.FeatureCache())
    (tmp_path / "a").mkdir()
    (copy := tmp_path / "a" / "copy.png").write_bytes(some.source.locations[0].read_bytes())
    assert torch.equal(encoder.prepare(some), features)
    assert torch.equal(encoder.prepare(mm.Cohort.read(tmp_path, ignore=())), features[:1])
    assert sum(encoded) == 6
    Image.new("RGB", (16, 16), "red").save(copy)
    assert not torch.equal(encoder.prepare(mm.Cohort.read(tmp_path)), features[:1])
    assert not torch.equal(frozen(lesions, weights=False).prepare(some), features)
    assert stat.S_IMODE((cache_folder() / "features.sqlite").stat().st_mode) == 0o600


def test_the_memory_cache_is_bounded():
    recent = cache.FeatureCache(most_bytes=100)
    recent.remember({str(key): bytes(40) for key in range(5)} | {"oversize": bytes(101)})
    assert list(recent.get(list("01234"), on_disk=False)) == ["3", "4"]


def test_all_bad_files_are_named_and_the_others_kept(tmp_path, weights, encoded):
    folder = tmp_path / "pictures" / "a"
    folder.mkdir(parents=True)
    for number in range(5):
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (64, 64), "uint8")).save(
            folder / f"{number}.png"
        )
    cohort = mm.Cohort.read(folder.parent)
    for name in ("1.png", "3.png"):
        (folder / name).write_bytes((folder / name).read_bytes()[:900])
    encoder = frozen(cohort, weights=weights)
    with pytest.raises(mm.InputError, match=r"(?s)1\.png.*3\.png"):
        encoder.preload(cohort)
    encoder.prepare(cohort.take([0, 2, 4]))
    assert sum(encoded) == 3


@pytest.mark.slow
@pytest.mark.parametrize("model", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit"])
@pytest.mark.parametrize("trainable", [False, True])
def test_timm_models_train_and_reopen_offline(lesions, model, trainable, tmp_path, offline):
    encoder = mm.Pretrained(model, weights=False, trainable=trainable, size=32)
    few = first(lesions, 4)[0]
    common, rare = (few.take(few.table.label.isin(pair)) for pair in (["plain", "oval"], ["lobed", "dotted"]))
    learner = mm.train(common, mm.MAML(encoder, inner_steps=1), steps=1, validate=False)
    predictor = mm.adapt(rare, learner)
    predictor.save(tmp_path / "p.safetensors")
    assert mm.load(tmp_path / "p.safetensors").predict_proba(few) == pytest.approx(
        predictor.predict_proba(few), abs=1e-5
    )


@pytest.mark.slow
def test_resnet12_keeps_the_contract():
    mm.testing.check_learner(mm.ProtoNet(mm.ResNet12(widths=(4, 4, 4, 4))))


def test_a_weights_path_is_not_saved(lesions, weights, tmp_path):
    mm.adapt(lesions.take([0, 2]), encoder=mm.Pretrained("test_vit", weights=weights, size=32)).save(tmp_path / "p")
    assert b"private-folder" not in (tmp_path / "p").read_bytes()


def test_pickled_weights_and_unknown_names_are_refused(tmp_path, offline):
    (tmp_path / "w.pth").touch()
    with pytest.raises(mm.InputError, match="safetensors"):
        mm.Pretrained(weights=tmp_path / "w.pth")
    with pytest.raises(mm.InputError, match="no timm model"):
        mm.Pretrained("someones_model")


@pytest.mark.slow
def test_a_volume_is_the_mean_of_its_slices_in_the_saved_window(tmp_path, weights):
    import nibabel

    hounsfield = np.random.default_rng(0).integers(-1000, 400, (2, 32, 32, 3)).astype("int16")
    for name, volume in zip("ab", hounsfield, strict=True):
        (tmp_path / "ct" / name).mkdir(parents=True)
        nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / "ct" / name / "scan.nii.gz")
    cohort = mm.Cohort.read(tmp_path / "ct")
    mm.adapt(cohort, encoder=mm.Pretrained("test_vit", weights=weights, size=32, window="lung")).save(tmp_path / "p")
    predictor = mm.load(tmp_path / "p")
    encoder = predictor.learner.encoder
    slices = mm.Cohort.from_arrays(cohort.source.frames(0, "lung"))
    plain = mm.Pretrained("test_vit", weights=weights, size=32)
    plain.setup(slices)
    assert torch.allclose(encoder.prepare(cohort)[0], plain.prepare(slices).mean(0), atol=1e-5)
    assert encoder.window == "lung" and predictor.predict(cohort) == ["a", "b"]
    with pytest.raises(mm.InputError, match="3 frames"):
        mm.adapt(cohort, encoder="conv4")


def test_tables_with_gaps_categories_and_constants():
    frame = pd.DataFrame({"age": [20, 40, None, 60], "sex": ["f", "m", "F", None], "same": 1, "label": list("abab")})
    cohort = mm.Cohort.read(frame, features=["age", "sex", "same"])
    encoder = mm.Ridge().fit(cohort).encoder
    expected = [[-(1.5**0.5), 1 / 3, -1 / 3, 0], [0, -2 / 3, 2 / 3, 0], [0, 1 / 3, -1 / 3, 0], [1.5**0.5, 0, 0, 0]]
    assert encoder.plain_vectors(encoder.prepare(cohort)).numpy() == pytest.approx(np.array(expected), abs=1e-6)


def test_terms_know_their_ancestors_and_need_no_ontology_later(tmp_path):
    more = [(6, "Focal seizure", 2), (7, "Short stature", 1)]
    stanzas = (f"\n[Term]\nid: HP:000000{term}\nname: {name}\nis_a: HP:000000{up}\n" for term, name, up in more)
    (tmp_path / "hp.obo").write_text(OBO + "".join(stanzas))
    frame = pd.DataFrame({"terms": ["HP:0000006", "HP:0000007|HP:0099999"], "label": ["epilepsy", "dwarfism"]})
    cohort = mm.Cohort.read(frame, terms="terms", ontology=tmp_path / "hp.obo")
    mm.adapt(cohort).save(tmp_path / "p")
    (tmp_path / "hp.obo").unlink()
    predictor = mm.load(tmp_path / "p")
    vector = predictor.learner.embed(cohort)[0].detach()
    assert (vector[1:6] / vector[4]).tolist() == pytest.approx([0.49, 0.7, 0, 1, 0])
    patients = [["HP:0000002"], ["HP:0000020"], ["HP:0099999"]]
    assert predictor.predict(patients) == ["epilepsy", "epilepsy", "dwarfism"]
    best, second = predictor.rank([["HP:0000002", "HP:0000006", "HP:0000007"]])[0]
    assert (best.label, best.terms, second.terms) == ("epilepsy", ("Focal seizure", "Seizure"), ("Short stature",))
    with pytest.raises(mm.InputError, match="None of the terms"):
        predictor.predict([["MP:0000002"]])


@pytest.mark.slow
def test_the_default_encoder_on_real_cells(data, pretrained):
    cohort = mm.Cohort.read(data / "pbc-blood" / "manifest.csv")
    support, queries = first(
        first(cohort.take(cohort.table.label.isin(["basophil", "platelet", "eosinophil"])), 8)[0], 3
    )
    predictor = mm.adapt(support)
    assert accuracy(predictor, queries) > 0.85
    films = sorted((data / "covid-cxr" / "images").iterdir())[:3]
    assert predictor.unusual(films).all() and not predictor.unusual(queries).any()


@pytest.mark.slow
def test_one_picture_in_many_forms_gives_one_prediction(data, weights):
    folder = data / "awkward"
    forms = pd.read_csv(folder / "truth" / "expected.csv").query("truth == 'truth/grey.npy'").path
    picture = mm.read_image(folder / forms.iloc[0])
    support = mm.Cohort.from_arrays(np.stack([picture, 1 - picture, picture[::-1]]), ["same", "negative", "flipped"])
    predictor = mm.adapt(support, encoder=mm.Pretrained("test_vit", weights=weights, size=64))
    assert set(predictor.predict([folder / path for path in forms])) == {"same"}


def test_casting_one_copy_leaves_a_shared_backbone_alone(lesions, weights):
    one, other = frozen(lesions, weights=weights), frozen(lesions, weights=weights)
    assert one.backbone is other.backbone
    one.double()
    assert {each.dtype for each in other.parameters()} == {
        torch.float32
    } and one.make_extractor().key != other.make_extractor().key


def test_patterns_of_layers_do_not_count_as_trainable():
    with pytest.raises(mm.InputError, match="trainable"):
        mm.Pretrained("test_resnet", weights=False, trainable=["*layer4*"])


def test_token_ids_reach_a_module_whole_and_counts_as_floats(tmp_path):
    ids = np.random.default_rng(0).integers(0, 50, (12, 40))
    cohort, table = mm.Cohort.from_arrays(ids, list("abc") * 4), torch.nn.EmbeddingBag(50, 8)
    (predictor := mm.adapt(cohort, mm.ProtoNet(table))).save(tmp_path / "p")
    assert torch.allclose(predictor.learner.embed(cohort), table(torch.tensor(ids)))
    assert mm.load(tmp_path / "p", encoder=table).scores(ids) == pytest.approx(predictor.scores(ids))
    linear = torch.nn.Linear(40, 8)
    assert torch.allclose(mm.adapt(cohort, mm.ProtoNet(linear)).learner.embed(cohort), linear(torch.tensor(ids) * 1.0))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [lambda: mm.Conv4(width=4), lambda: mm.ResNet12(widths=(2, 2, 2, 2))])
def test_the_seed_settles_a_network_from_scratch(lesions, encoder):
    few = first(lesions, 3)[0]
    runs = [mm.train(few, mm.ProtoNet(encoder()), steps=0, validate=False, seed=seed) for seed in (0, 0, 1)]
    one, same, other = (next(each.encoder.parameters()) for each in runs)
    assert torch.equal(one, same) and not torch.equal(one, other)
