"""The fast ways of encoding give what the plain way gives."""

import copy
import threading

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn.functional import normalize
from toys import first

import metamed as mm
from metamed.backbones import cache, encode, networks
from metamed.backbones.base import Extractor
from metamed.backbones.layout import Layout, Part
from metamed.backbones.workers import across_cores, ahead
from metamed.encoders.pictures import extractors
from metamed.nn.whitening import LENGTH, Whitening
from tasksets.common.cache import DiskCache
from tasksets.common.views import View, apply_views
from tasksets.inputs.files import source as files

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def forget(monkeypatch, tmp_path):
    """Starts with empty caches, and empties them again when called."""

    def forget(most_bytes=2**30):
        monkeypatch.setenv("METAMED_CACHE", str(tmp_path / str(len(list(tmp_path.iterdir())))))
        monkeypatch.setattr(encode, "FEATURES", cache.FeatureCache(most_bytes))
        monkeypatch.setattr(files, "_identities", {})

    forget()
    return forget


@pytest.fixture
def three_cores(monkeypatch):
    """And batches of two pictures, so that a few make several."""
    monkeypatch.setattr(networks, "_MOST_PICTURES", 2)
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


def frozen(cohort, model="test_vit", **options):
    torch.manual_seed(0)
    encoder = mm.Pretrained(model, **{"weights": False, "size": 64} | options)
    encoder.setup(cohort)
    return encoder


def plainly(encoder, frames):
    """In float64, from all of timm's stages, with torch's own `std`."""
    network, known = copy.deepcopy(encoder.backbone.network).double(), encoder.backbone.network.pretrained_cfg
    mean, std = (torch.tensor(known[name]).view(3, 1, 1) for name in ("mean", "std"))
    stages = network.forward_intermediates((frames.double() - mean) / std, norm=True, intermediates_only=True)
    parts = []
    for maps in (stages[(len(stages) + 1) // 2 - 1], stages[-1]):
        side = maps.shape[-1]
        centre, core = (maps[..., cut : side - cut, cut : side - cut] for cut in (side // 4, side * 3 // 8))
        parts += [each.mean((2, 3)) for each in (maps, centre, core)]
        parts += [each.std((2, 3), correction=0) for each in (maps, centre)]
    return parts


@pytest.mark.slow
@pytest.mark.parametrize("model", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_several_cores_give_the_plain_features(lesions, model, forget, three_cores):
    some, encoder = lesions.take([0, 1, 2, 1, 3, 4, 5, 6]), frozen(lesions, model, depths=2)
    views = [View(modality="dermoscopy", number=number) for number in (0, 1, 2, 1, 0, 1, 2, 3)]
    frames = torch.cat([encoder.pixels.preprocess(some.source.frames(row)) for row in some.rows])
    parts = plainly(encoder, apply_views(frames, list(map(View.fixed, views, some.source.keys(some.rows)))))
    fixed = encoder.prepared_layout.split(encoder.prepare(some, views))["pooled"]
    assert torch.allclose(fixed.double(), torch.cat(parts, dim=1), atol=2e-5)
    assert encoder.whitening.parts == [part.shape[1] for part in parts] and torch.get_num_threads() == 3


def test_slices_of_volumes_that_share_a_batch_stay_apart(forget, three_cores):
    volumes = [np.random.default_rng(n).random((1, n, 64, 64, 1), dtype="float32") for n in (3, 1, 5, 2)]
    cohort = mm.Cohort.combine({str(n): mm.Cohort.from_arrays(each) for n, each in enumerate(volumes)})
    encoder = frozen(cohort, depths=2)
    expected = [torch.cat(plainly(encoder, encoder.pixels.preprocess(each[0])), dim=1).mean(0) for each in volumes]
    fixed = encoder.prepared_layout.split(encoder.prepare(cohort))["pooled"]
    assert torch.allclose(fixed.double(), torch.stack(expected), atol=2e-5)


def test_a_network_that_shows_no_stages_gives_its_output(lesions, monkeypatch):
    monkeypatch.delattr(timm.models.ResNet, "forward_intermediates")
    encoder = frozen(lesions, "test_resnet")
    assert encoder.whitening.parts == [encoder.prepare_pixels(torch.rand(2, 3, 64, 64)).shape[1]] == [96]


@given(count=st.integers(0, 20), workers=st.integers(1, 4))
def test_workers_keep_the_order_and_stay_only_a_little_ahead(count, workers):
    drawn = []
    with ahead(lambda item: -item, (drawn.append(item) or item for item in range(count)), workers) as results:
        seen = [(result, len(drawn) <= number + 2 * workers + 1) for number, result in enumerate(results)]
    assert seen == [(-item, True) for item in range(count)]


def test_a_failing_worker_leaves_no_thread_and_gives_the_cores_back(three_cores):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), across_cores(lambda item: 1 / item, range(-5, 50), 3) as results:
        list(results)
    assert set(threading.enumerate()) <= before and torch.get_num_threads() == 3


def test_a_picture_is_encoded_once_and_decoded_once_for_its_answer(lesions, forget, monkeypatch):
    support = first(lesions, 1)[0]
    expected = support.source.identities(support.rows)
    forget()
    decoded, encoded, encoder = [], [], frozen(support, size=32)
    read, stages = files.read_frames, timm.models.VisionTransformer.forward_intermediates
    monkeypatch.setattr(files, "read_frames", lambda *args: decoded.append(args) or read(*args))
    monkeypatch.setattr(
        timm.models.VisionTransformer,
        "forward_intermediates",
        lambda self, batch, **options: encoded.extend(batch) or stages(self, batch, **options),
    )
    predictor = mm.adapt(support, encoder=encoder, device="cpu")
    assert len(encoded) == len(support) and support.identities == expected
    forget(), decoded.clear(), encoded.clear()
    predictor.predict(support)
    assert len(decoded) == len(encoded) == len(support)


def test_a_cohort_larger_than_the_caches_gives_the_same_features(lesions, forget, monkeypatch):
    some, encoder = lesions.take(range(40)), frozen(lesions, size=32)
    expected = encoder.prepare(some)
    forget(most_bytes=20_000)
    monkeypatch.setenv("METAMED_CACHE_GB", "0.0001")
    encoder.preload(some)
    assert 0 < len(DiskCache("features")) < 20
    assert torch.allclose(encoder.prepare(some), expected, atol=1e-5)


def test_a_callers_autocast_does_not_reach_the_cache(lesions):
    encoder, picture = frozen(lesions), torch.rand(1, 3, 64, 64)
    with torch.autocast("cpu"):
        inside = encoder.prepare_pixels(picture)
    assert torch.equal(inside, encoder.prepare_pixels(picture))


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.02), ("bfloat16", 0.1)])
def test_mixed_precision_has_its_own_key_and_survives_overflow(lesions, precision, tolerance):
    encoder, picture = frozen(lesions), torch.rand(1, 3, 64, 64)
    key, exact, huge = (
        encoder.make_extractor().key,
        encoder.prepare_pixels(picture),
        encoder.prepare_pixels(1e6 * picture),
    )
    encoder.precision = precision
    mixed = encoder.prepare_pixels(picture)
    assert (
        encoder.make_extractor().key != key
        and mixed.dtype == torch.float32
        and 0 < (mixed - exact).abs().max() < tolerance
    )
    assert precision == "bfloat16" or torch.equal(encoder.prepare_pixels(1e6 * picture), huge)


def test_weights_that_fill_only_part_of_the_network_are_refused(lesions, tmp_path):
    state = timm.create_model("test_vit").state_dict()
    save_file({f"backbone.{name}": value for name, value in state.items()}, tmp_path / "w.safetensors")
    with pytest.raises(mm.InputError, match="does not hold weights"):
        frozen(lesions, weights=tmp_path / "w.safetensors")


@pytest.mark.slow
@given(parts=st.lists(st.integers(2, 3), min_size=1, max_size=5))
def test_whitening_is_the_formula_under_vmap_and_twice_differentiable(parts):
    torch.manual_seed(0)
    whitening, x = Whitening(parts, 0.05).double(), torch.randn(300, sum(parts)).double()
    whitening.fit(x, torch.arange(300) % 3)

    def whiten(log_weights, rows):
        return torch.func.functional_call(whitening, {"log_weights": log_weights}, rows)

    logs = torch.randn(len(parts)).double()
    z = torch.cat([normalize(part) for part in (x - x.mean(0)).split(parts, 1)], 1)
    residuals = z - z.view(100, 3, -1).mean(0).repeat(100, 1)
    values, vectors = torch.linalg.eigh(residuals.T @ residuals / residuals.square().sum())
    z = z @ vectors * (1 + values / 0.05).rsqrt() @ vectors.T * logs.exp().repeat_interleave(torch.tensor(parts))
    batched = torch.vmap(whiten, (None, 0))(logs, x.view(3, 100, -1))
    assert torch.allclose(batched.flatten(0, 1), LENGTH * normalize(z))
    assert torch.autograd.gradgradcheck(whiten, (logs.requires_grad_(), x[:2].requires_grad_()), fast_mode=True)


def test_whitening_a_vector_of_zeros_gives_finite_gradients():
    whitening = Whitening([2, 2], 0.05)
    vectors = whitening(torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 2]]))
    (gradient,) = torch.autograd.grad(vectors.sum(), whitening.log_weights, create_graph=True)
    gradient.square().sum().backward()
    assert not vectors[0].any() and whitening.log_weights.grad.isfinite().all()


@cuda
@pytest.mark.parametrize(("mixed", "tolerance"), [(True, 0.03), (False, 0.005)])
def test_cuda_gives_the_cpus_features(lesions, forget, mixed, tolerance, gpu):
    encoder = frozen(lesions, precision=None if mixed else "float32")
    key, expected = encoder.make_extractor().key, encoder.prepare(lesions)
    forget()
    features = encoder.cuda().prepare(lesions)
    assert features.device.type == "cpu" and torch.allclose(features, expected, atol=tolerance)
    assert (encoder.make_extractor().key != key) == mixed


@cuda
@pytest.mark.parametrize(("here", "there"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_predictor_saved_on_either_device_opens_on_the_other(lesions, tmp_path, here, there, gpu):
    support, queries = first(lesions, 3)
    predictor = mm.adapt(support, encoder=mm.Pretrained("test_vit", weights=False, size=64), device=here)
    predictor.save(tmp_path / "p")
    opened = mm.load(tmp_path / "p", device=there)
    assert {each.device.type for each in opened.learner.parameters()} == {there}
    assert opened.predict_proba(queries) == pytest.approx(predictor.predict_proba(queries), abs=0.03)


def test_for_a_gpu_a_batch_goes_up_as_bytes_and_comes_down_in_one_copy(forget, monkeypatch):
    """The extractor believes that it is on CUDA, and its copies are counted in place of being made."""
    rng, ups, downs = np.random.default_rng(0), [], []
    kinds = [rng.integers(0, 256, (6, *shape), "u1") for shape in [(40, 48, 3), (64, 64, 1), (200, 64, 3)]]
    kinds.append(rng.random((6, 40, 48, 3), "float32"))
    cohort = mm.Cohort.combine({str(n): mm.Cohort.from_arrays(each) for n, each in enumerate(kinds)})
    cohort = cohort.take([0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11, *range(12, 24)])
    extractor = frozen(cohort).make_extractor()
    expected = encode.encode(cohort, extractor, parts=["pooled"])
    forget()
    extractor.device, extractor.batch = torch.device("cuda"), 12
    monkeypatch.setattr(extractors, "queued", lambda sent, _: ups.append((sent.dtype, len(sent))) or sent)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda got: downs.append((got.dtype, len(got))) or got)
    assert torch.allclose(encode.encode(cohort, extractor, parts=["pooled"]), expected, atol=1e-5)
    # Two sizes of bytes in the first batch. The second holds large pictures and floats, which the loaders resize.
    assert ups == [(torch.uint8, 6), (torch.uint8, 6), (torch.float32, 12)] and downs == [(torch.uint8, 12)] * 2
    encode.FEATURES.flush()
    assert len(DiskCache("features")) == 24 * len(extractor.layout)


def test_entries_are_found_while_they_wait_for_the_disk_and_its_refusal_is_raised(forget, monkeypatch):
    free, features = threading.Event(), encode.FEATURES

    def full_disk(*_):
        free.wait()
        raise mm.InputError("The disk is full.")

    monkeypatch.setattr(DiskCache, "put", full_disk)
    features.write({"a": b"1"})
    found = features.stored(["a", "b"]), features.get(["a", "b"], on_disk=True)
    free.set()
    assert found == ({"a"}, {"a": b"1"})
    with pytest.raises(mm.InputError, match="disk is full"):
        features.flush()


def test_a_frozen_network_caches_its_fixed_views_and_nothing_of_a_users_function(lesions, forget):
    some, encoder = lesions.take([0]), frozen(lesions, trainable=False)
    plain, first, again, second = (
        encoder.prepare(some, [View(modality="fundus", number=number, seed=seed)])
        for number, seed in [(0, 5), (1, 6), (1, 7), (2, 6)]
    )
    assert torch.equal(plain, encoder.prepare(some)) and torch.equal(first, again) and not torch.equal(first, second)
    dark, darker = (encoder.prepare(some, [View(transform=lambda x, by=by: x / by)]) for by in (2, 4))
    assert not torch.equal(dark, darker) and len(DiskCache("features")) == 3


class Counting(Extractor):
    """Of arrays `[pieces, 6, 4]`: their sum, and themselves in two stored types."""

    key, batch = "counting", 2
    layout = Layout(total=Part(()), half=Part((6, 4), torch.float16), levels=Part((6, 4), torch.uint8))

    def __init__(self):
        self.pieces = 0

    def load(self, source, row):
        return torch.from_numpy(source.array[row])

    def __call__(self, pieces):
        self.pieces += len(pieces)
        return {"total": pieces.sum((1, 2)), "half": pieces, "levels": pieces}


def test_parts_are_computed_together_and_cached_apart_in_their_types(forget, monkeypatch):
    x = torch.randn(5, 3, 6, 4, generator=torch.Generator().manual_seed(0)) * torch.tensor([0.01, 1, 100, 0])
    cohort, extractor, mean = mm.Cohort.from_arrays(x.numpy()), Counting(), x.mean(1)
    assert torch.allclose(encode.encode(cohort, extractor, parts=["total"])[:, 0], mean.sum((1, 2)), atol=1e-3)
    assert encode.FEATURES._recent.currsize == 5 * 4 and len(DiskCache("features")) == 15
    cached = encode.encode(cohort, extractor)
    parts, step = extractor.layout.split(cached), (mean.amax(1) - mean.amin(1))[:, None] / 255
    assert extractor.pieces == 15 and torch.equal(parts["half"], mean.half().float())
    assert ((parts["levels"] - mean).abs() <= 0.501 * step).all()
    assert encode.packed(cohort, extractor)["levels"].shape == (5, 24 + 2 * 4 * 4)
    forget()
    with encode.FEATURES.apart():
        assert torch.equal(encode.encode(cohort, extractor), cached) and not len(DiskCache("features"))


@given(shapes=st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=4), count=st.integers(0, 3))
def test_a_layout_splits_what_it_joined_into_views(shapes, count):
    layout = Layout({str(place): Part(tuple(shape)) for place, shape in enumerate(shapes)})
    parts = {name: torch.rand(count, *part.shape) for name, part in layout.items()}
    joined = layout.join(parts).clone()
    views = layout.split(joined)
    torch.testing.assert_close(views, parts)
    joined.zero_()
    assert not any(view.any() for view in views.values())


def test_blanked_copies_are_prepared_as_such_pictures_would_be():
    picture = torch.rand(1, 3, 32, 32)
    copies = picture.repeat(2, 1, 1, 1)
    copies[1, :, :16, 16:] = picture[0].flatten(1).median(1).values[:, None, None]
    cohort = mm.Cohort.from_arrays(copies.numpy())
    encoder = frozen(cohort, size=32)
    assert torch.allclose(
        encoder.occlusion(cohort, 2).without(torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0]]) > 0),
        encoder.prepare(cohort),
        atol=1e-5,
    )
