import importlib
import os
import socket
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from simulated_gpu import SimulatedGPU

import metamed as mm
from metamed.cli import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

HAS_GPU = torch.cuda.is_available()


def missing(reason):
    """CI sets METAMED_REQUIRE_ALL, so that no test skips for want of anything."""
    (pytest.fail if os.environ.get("METAMED_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METAMED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real medical data."""
    folder = Path(os.environ.get("METAMED_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        missing("needs the real data sets: set METAMED_DATA to their folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The tests' tensors are too small to gain from more."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def cpu_by_default():
    """Tests, and the processes that they start, use a GPU only through the fixture `gpu`."""
    if HAS_GPU:
        torch.cuda.init()  # From now on this process ignores the variable.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def simulated_gpu(monkeypatch):
    if "debug_unwrap" not in vars(torch.func):
        pytest.skip("needs torch 2.7")
    with SimulatedGPU(monkeypatch) as simulation:
        yield simulation


@pytest.fixture
def gpu(request, monkeypatch):
    """Makes CUDA the default device, and gives its name. Without a real GPU it is simulated."""
    if HAS_GPU:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    else:
        request.getfixturevalue("simulated_gpu")
    return "cuda"


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    return mm.synthetic_lesions(tmp_path_factory.mktemp("lesions"), patients=14, size=16)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """A tiny sentence encoder with random weights: its folder, and itself."""
    transformers = pytest.importorskip("transformers", reason="needs the extra metamed[questions]")
    words = ["[PAD]", "[UNK]", "is", "it", "bright", "dark", "?"]
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    (model := transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, model.eval()


@pytest.fixture
def offline(monkeypatch):
    tried = []

    def refuse(*args, **options):
        tried.append(args)
        raise AssertionError("a connection was opened")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not tried, "a connection was tried, and its failure was hidden"


@pytest.fixture
def registries(monkeypatch):
    """What a test registers is forgotten after it."""
    for registry in (mm.LEARNERS, mm.ENCODERS, mm.SCHEMAS):
        monkeypatch.setattr(registry, "_classes", dict(registry) | registry._classes)


@pytest.fixture
def metamed(monkeypatch, capsys, tmp_path, offline, registries):
    """Runs a command in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["metamed", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="session")
def pretrained():
    """The published weights, which the tests never download."""
    if not os.environ.get("METAMED_WEIGHTS"):
        missing("needs pretrained weights: set METAMED_WEIGHTS, as CONTRIBUTING.md says")


@pytest.fixture(scope="session")
def l2l():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if os.environ.get("METAMED_REQUIRE_ALL"):
            return importlib.import_module("learn2learn")
        return pytest.importorskip("learn2learn", reason="needs learn2learn: see .ci/install-learn2learn")
