"""The int8 path gives nearly what torch gives, whatever the batch, and gives way to torch where it must."""

import subprocess
import sys
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
import torch
from cachetools import LRUCache
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import metamed as mm
from metamed.backbones import int8, networks, runtime
from tasksets.common.views import View

COHORT = mm.Cohort.from_arrays(np.random.default_rng(0).random((6, 32, 32, 3), dtype="float32"), list("aaabbb"))


@pytest.fixture(autouse=True)
def fresh(monkeypatch, tmp_path):
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(runtime, "_SESSIONS", LRUCache(4))
    monkeypatch.setattr(networks, "_FEWEST_WEIGHTS", 0)


def encoder_of(model, **options):
    torch.manual_seed(0)
    (encoder := mm.Pretrained(model, size=32, trainable=False, **options)).setup(COHORT)
    return encoder


def features(encoder, rows=slice(None)):
    return encoder.prepare_pixels(encoder.pixels.preprocess(COHORT.source.batch(COHORT.rows[rows])))


def test_int8_is_near_float32_and_the_same_in_any_batch():
    quick, exact = (encoder_of("test_vit", weights=False, precision=each) for each in (None, "float32"))
    found, expected = features(quick), features(exact)
    assert 0 < (found - expected).norm() < 0.03 * expected.norm()
    assert torch.equal(features(quick, slice(4, 5))[0], found[4])
    assert quick.make_extractor().key != exact.make_extractor().key


@given(st.integers(0, 1000), st.integers(1, 9))
def test_rounded_weights_cannot_overflow_16_bits(seed, rows):
    weight = np.random.default_rng(seed).standard_cauchy((rows, 4)).astype("float32")
    levels, step = int8._rounded(weight)
    pairs = np.pad(levels.astype(int), [(0, rows % 2), (0, 0)]).reshape(-1, 2, 4)
    assert 255 * max(pairs.clip(min=0).sum(axis=1).max(), -pairs.clip(max=0).sum(axis=1).min()) < 2**15
    assert (np.abs(levels * step - weight) <= step * 0.501).all()


def test_a_network_is_converted_once(monkeypatch):
    expected = features(encoder := encoder_of("test_vit", weights=False))
    runtime._SESSIONS.clear()
    monkeypatch.delattr(runtime, "converted")
    assert torch.equal(features(encoder), expected)


class Strange(nn.Conv2d):
    def forward(self, pictures):
        return torch.special.bessel_j0(super().forward(pictures))


def test_a_network_that_will_not_convert_runs_in_torch_and_says_so(caplog):
    network = Strange(3, 4, 8, 8)
    usual, exact = encoder_of(network), encoder_of(network, precision="float32")
    assert torch.equal(features(usual), features(exact)) and usual.make_extractor().key == exact.make_extractor().key
    assert "conversion failed" in caplog.text and "bessel" in caplog.text


def test_a_network_that_loses_precision_in_int8_stays_in_float32_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(runtime, "_MOST_ERROR", 1e-4)
    usual, exact = (encoder_of("test_vit", weights=False, precision=each) for each in (None, "float32"))
    assert torch.allclose(features(usual), features(exact), atol=1e-4) and "too much" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("fault", [MemoryError, RuntimeError("can't allocate memory")])
def test_a_failed_conversion_leaves_nothing_for_later_runs(fault):
    encoder = encoder_of("test_vit", weights=False)
    with mock.patch("torch.onnx.export", side_effect=fault), suppress(MemoryError):
        encoder.prepare(COHORT)
    runtime._SESSIONS.clear()
    assert "int8" in encoder.make_extractor().key and torch.equal(encoder.prepare(COHORT), features(encoder))


def test_opening_and_running_a_saved_network_leaves_the_global_generator_alone(tmp_path):
    mm.Ridge(encoder_of("test_vit", weights=False, precision="float32")).fit(COHORT).save(tmp_path / "p")
    encoder, before = mm.load(tmp_path / "p").encoder, torch.get_rng_state()
    with mock.patch("numpy.random.seed", side_effect=AssertionError), mock.patch("torch.set_rng_state", None):
        encoder.prepare(COHORT, [View(modality="fundus", number=1)] * len(COHORT))
        mm.Dense("test_vit")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_a_saved_predictor_answers_without_timm_and_with_it_where_it_must(tmp_path, monkeypatch):
    predictor = mm.adapt(COHORT, encoder=encoder_of("test_vit", weights=False))
    predictor.save(file := tmp_path / "p.safetensors")
    program = f"""
import sys, numpy as np, metamed as mm, metamed.backbones.networks as networks
networks._FEWEST_WEIGHTS = 0
print(mm.load({str(file)!r}).scores(np.ones((1, 32, 32, 3), "float32"))[0, 0].item(), "timm" in sys.modules)
"""
    expected = predictor.scores(white := np.ones((1, 32, 32, 3), "float32"))
    score, imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert float(score) == pytest.approx(expected[0, 0].item(), abs=1e-4) and imported == "False"
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "another machine"))
    runtime._SESSIONS.clear()
    loaded = mm.load(file)
    assert torch.allclose(loaded.scorer(loaded.learner.encoder.prepare_pixels(torch.ones(1, 3, 32, 32))), expected)
    assert torch.allclose(loaded.scores(white), expected)
