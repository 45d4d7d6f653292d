"""Networks from the hub, from a folder and from the user: each with its own preprocessing, cached, and saved whole."""

import json

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import metamed as mm
from metamed import storage

PICTURES = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3), "u1")
PIXELS = torch.from_numpy(PICTURES).permute(0, 3, 1, 2) / 255
COHORT = mm.Cohort.from_arrays(PICTURES, list("aabb"))
MEAN, STD = [0.2, 0.4, 0.6], [0.3, 0.2, 0.1]
NORMALISED = (PIXELS - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}


def last_means(model, **options):
    encoder = mm.Pretrained(model, **{"depths": 1, "pools": ("mean",), "trainable": False} | options)
    encoder.setup(COHORT)
    return encoder.prepare(COHORT)


def reopens(tmp_path, monkeypatch, given, **modules):
    predictor = mm.adapt(COHORT, encoder=mm.Pretrained(given, size=32))
    predictor.save(tmp_path / "p")
    monkeypatch.setenv("METAMED_WEIGHTS", str(tmp_path / "nothing"))
    opened = mm.load(tmp_path / "p", **modules)
    assert opened.scores(PICTURES[:, ::-1]) == pytest.approx(predictor.scores(PICTURES[:, ::-1]), abs=1e-5)
    assert tmp_path.name.encode() not in (tmp_path / "p").read_bytes()


@pytest.fixture
def repository(tmp_path, monkeypatch, offline):
    """The folder of "lab/model", as if it had been carried in."""
    monkeypatch.setenv("METAMED_WEIGHTS", str(tmp_path / "carried"))
    (folder := tmp_path / "carried" / "lab" / "model").mkdir(parents=True)
    torch.manual_seed(0)
    return folder


@pytest.fixture
def transformers(repository):
    library = pytest.importorskip("transformers", reason="needs transformers")
    library.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=MEAN, image_std=STD).save_pretrained(
        repository
    )
    return library


def test_a_timm_model_on_the_hub_has_its_own_arguments_and_normalisation(repository, tmp_path, monkeypatch):
    network = timm.create_model("test_vit", depth=2, img_size=32).eval()
    network.pretrained_cfg |= {"mean": MEAN, "std": STD, "input_size": (3, 32, 32)}
    timm.models.save_for_hf(network, repository, model_args={"depth": 2}, safe_serialization=True)
    expected = network.forward_features(NORMALISED)[:, 1:].mean(dim=1)
    assert torch.allclose(last_means("hf-hub:lab/model"), expected, atol=1e-5)
    reopens(tmp_path, monkeypatch, "hf-hub:lab/model")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet", "clip"])
def test_a_transformers_model_gives_its_own_last_stage(kind, transformers, repository, tmp_path, monkeypatch):
    sizes = {
        "resnet": {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]},
        "clip": {"vision_config": SIZES | {"intermediate_size": 8}, "text_config": SIZES | {"intermediate_size": 8}},
    }.get(kind, SIZES)
    family = transformers.AutoModel if kind == "clip" else transformers.AutoModelForImageClassification
    model = family.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()
    model.save_pretrained(repository)
    body = model.vision_model if kind == "clip" else model.base_model
    last = body(NORMALISED).last_hidden_state
    last = body.post_layernorm(last) if kind == "clip" else last
    expected = last.mean(dim=(2, 3)) if kind == "resnet" else last[:, 1:].mean(dim=1)
    assert torch.allclose(last_means("lab/model"), expected, atol=1e-5)
    reopens(tmp_path, monkeypatch, repository)


@pytest.mark.parametrize("kind", ["dinov3_vit", "siglip_vision_model", "aimv2_vision_model", "bit"])
def test_the_last_norm_is_applied_and_a_network_that_would_lose_it_is_refused(
    kind, transformers, repository, monkeypatch
):
    small = {"embedding_size": 8, "hidden_sizes": [32, 32], "depths": [1, 1], "num_groups": 2}
    config = transformers.AutoConfig.for_model(kind, **small if kind == "bit" else SIZES | {"intermediate_size": 8})
    model = transformers.AutoModel.from_config(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            nn.init.normal_(weight, 1, 1)
    model.save_pretrained(repository)
    own = model(NORMALISED).last_hidden_state
    expected = own.mean(dim=(2, 3)) if kind == "bit" else own[:, -16:].mean(dim=1)
    assert torch.allclose(last_means("lab/model"), expected, atol=1e-4)
    monkeypatch.setattr("metamed.backbones.libraries.transformers_models._NORMS", ())
    with pytest.raises(mm.InputError, match="differ from its own library"):
        last_means(repository)


@pytest.mark.parametrize("name", ["EfficientNet", "MobileViT", "CLIP"])
def test_a_network_gets_what_its_own_processor_gives(name, transformers, repository):
    (model := transformers.ViTModel(transformers.ViTConfig(**SIZES)).eval()).save_pretrained(repository)
    (repository / "preprocessor_config.json").unlink()
    processor = getattr(transformers, f"{name}ImageProcessor")(do_resize=False, do_center_crop=False)
    if name == "CLIP":  # Saved with its tokenizer, which puts both in one file.
        words = transformers.CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1}, merges=[])
        transformers.CLIPProcessor(processor, words).save_pretrained(repository)
    else:
        processor.save_pretrained(repository)
    expected = model(**processor(list(PICTURES), return_tensors="pt")).last_hidden_state[:, 1:].mean(dim=1)
    assert torch.allclose(last_means(repository, size=32), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "larger"),
    [("test_vit", {"init_values": 0.5}), ("test_vit", {"depth": 7}), ("test_resnet", {"layers": (1, 2, 1, 1)})],
)
def test_weights_that_the_architecture_has_no_place_for_are_refused(model, larger, tmp_path):
    save_file(timm.create_model(model, **larger).state_dict(), tmp_path / "larger.safetensors")
    with pytest.raises(mm.InputError, match="no place for"):
        last_means(model, weights=tmp_path / "larger.safetensors")
    network = timm.create_model(model)
    save_file(network.state_dict() | {"dino_head.weight": torch.ones(1)}, tmp_path / "fitting.safetensors")
    assert last_means(model, weights=tmp_path / "fitting.safetensors").isfinite().all()


def test_a_revision_is_asked_of_the_hub_and_has_a_carried_folder_of_its_own(tmp_path, monkeypatch, metamed, offline):
    save_file(timm.create_model("test_vit").state_dict(), file := tmp_path / "w.safetensors")
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *_, revision: asked.append(revision) or str(file)
    )
    metamed("fetch", "carried", "--model", "test_vit@abc", "--model", "pictures")
    assert asked[0] == "abc" and len(asked[1]) == 40
    monkeypatch.setenv("METAMED_WEIGHTS", "carried")
    assert torch.equal(last_means("test_vit@abc"), last_means("test_vit", weights=file))
    with pytest.raises(mm.InputError, match="there is no file"):
        last_means("test_vit@other")


def test_code_that_a_repository_names_is_not_run_and_missing_weights_are_refused(transformers, repository):
    transformers.ViTModel(transformers.ViTConfig(**SIZES)).save_pretrained(repository)
    expected, config = last_means("lab/model"), json.loads((repository / "config.json").read_text())
    (repository / "own.py").write_text("raise SystemExit('run')")
    config |= {"auto_map": {"AutoModel": "own.Model"}, "_attn_implementation": "lab/kernel"}
    (repository / "config.json").write_text(json.dumps(config))
    assert torch.equal(last_means(repository), expected)
    layers = [({"num_hidden_layers": 3}, "lacks"), ({"num_hidden_layers": 1}, "no place for")]
    for changes, message in ({"model_type": "own"}, "never run"), *layers:
        (repository / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(mm.InputError, match=message):
            last_means(repository, size=48)


def test_a_model_file_that_names_the_hub_downloads_nothing(tmp_path, monkeypatch, offline):
    monkeypatch.delenv("METAMED_WEIGHTS", raising=False)
    mm.Ridge(mm.Pretrained("test_vit", weights=False, size=32)).fit(COHORT).save(tmp_path / "p")
    stored = storage.read(tmp_path / "p")
    stored.values["tree"]["settings"]["encoder"]["settings"] |= {"model": "hf-hub:lab/model", "recipe": None}
    storage.write(tmp_path / "p", stored)
    with pytest.raises(mm.InputError, match="does not say how"):
        mm.load(tmp_path / "p")


class Own(nn.Module):
    passes = 0

    def __init__(self, ending, channels=3):
        super().__init__()
        self.layers, self.ending = nn.Sequential(nn.Conv2d(channels, 6, 8, 8), nn.BatchNorm2d(6)), ending

    def forward(self, pictures):
        Own.passes += len(pictures)
        return self.ending(self.layers(pictures))


ENDINGS = {
    "a vector": lambda maps: maps.mean(dim=(2, 3)),
    "a map": lambda maps: maps,
    "maps": lambda maps: [2 * maps, maps],
    "a class token and tokens": lambda maps: nn.functional.pad(maps.flatten(2), (1, 0), value=9).mT,
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_module_is_frozen_in_a_copy_and_its_file_holds_the_weights(ending, tmp_path, monkeypatch):
    found = last_means(module := Own(ending), size=32)
    assert module.training and all(each.requires_grad for each in module.parameters())
    assert torch.allclose(found, module.layers.eval()(PIXELS).mean(dim=(2, 3)), atol=1e-5)
    reopens(tmp_path, monkeypatch, module, model=Own(ending))


def test_a_module_runs_once_a_picture_and_is_not_mistaken_for_one_with_other_code():
    module = Own(ENDINGS["a map"], channels=1)
    encoder = mm.Pretrained(module, size=32, trainable=False)
    encoder.setup(COHORT)
    before, features = Own.passes, encoder.prepare(COHORT)
    assert torch.equal(encoder.prepare(COHORT), features) and Own.passes - before == len(COHORT)
    plain = last_means(module, size=32)
    module.ending = torch.neg
    assert torch.equal(last_means(module, size=32), -plain)
    module.ending = nn.functional.dropout
    with pytest.raises(mm.InputError, match="random outputs"):
        last_means(module, size=32)


def test_fetch_carries_what_a_transformers_model_needs(transformers, repository, metamed, monkeypatch):
    transformers.ViTModel(transformers.ViTConfig(**SIZES)).save_pretrained(repository)
    expected = last_means("lab/model")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name, revision: str(repository / name))
    metamed("fetch", "again", "--model", "lab/model")
    monkeypatch.setenv("METAMED_WEIGHTS", "again")
    assert torch.equal(last_means("lab/model"), expected)
