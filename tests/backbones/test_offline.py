"""A machine with no network, and weights that were carried in."""

import subprocess
import sys

import huggingface_hub
import pytest
import safetensors.torch
import timm

import metamed as mm

pytestmark = pytest.mark.slow

# Python reports every use of a socket to its audit hooks, whichever library makes it, and from its very import.
JOB = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, flush=True)
        os._exit(9)

sys.addaudithook(watch)
from metamed.cli import app

sheet, pool, picture = sys.argv[1:]
for words in [
    ["train", sheet, "--novel", "plain,oval", "--encoder", "test_vit", "--steps", "1", "--out", "l.safetensors"],
    ["evaluate", sheet, "--novel", "plain,oval", "--learner", "l.safetensors", "--count", "2", "--report", "r.html"],
    ["adapt", sheet, "--learner", "l.safetensors", "--keep-known", "--out", "p.safetensors"],
    ["suggest", pool, "--learner", "p.safetensors", "--out", "ask.xlsx"],
    ["pretrain", sheet, "--steps", "1", "--batch", "4", "--out", "e.safetensors"],
    ["predict", "p.safetensors", picture],
]:
    app(words, standalone_mode=False)
"""


def test_carried_weights_serve_every_verb_with_no_connection(metamed, tmp_path, monkeypatch):
    safetensors.torch.save_model(timm.create_model("test_vit"), hub := str(tmp_path / "hub.safetensors"))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: hub)
    metamed("fetch", "carried", "--model", "test_vit")
    monkeypatch.setenv("METAMED_WEIGHTS", "carried")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    cohort = mm.synthetic_lesions("data", patients=4, size=16)
    mm.synthetic_lesions("pool", patients=1, size=16, seed=1)
    job = [sys.executable, "-c", JOB, "data/manifest.csv", "pool/pictures", cohort.source.locations[0]]
    done = subprocess.run(job, capture_output=True, text=True)
    assert done.returncode == 0 and "prediction" in done.stdout, done.stdout + done.stderr


def test_weights_that_were_not_carried_are_named_and_not_downloaded(lesions, tmp_path, monkeypatch, offline):
    monkeypatch.setenv("METAMED_WEIGHTS", str(tmp_path))
    with pytest.raises(mm.InputError, match="metamed fetch FOLDER --model timm/vit_small"):
        mm.adapt(lesions)
