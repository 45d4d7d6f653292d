"""Two real processes, which talk over the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import replicated
import safetensors.torch
import torch
from hypothesis import given, strategies
from typer.testing import CliRunner

import metamed as mm
from metamed import storage
from metamed.cli import app
from metamed.core import distributed
from metamed.core.modules import choose_device

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*arguments):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    words = map(str, [sys.executable, *launch, "--master-port", free_port(), *arguments])
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(list(words), env=os.environ | variables, capture_output=True, text=True, timeout=300)


def command(folder, name):
    options = ["--learner", "maml", "--steps", "10", "--batch", "3", "--no-validate", "--device", "cpu"]
    return ["train", str(folder / "rows.csv"), *options, "--out", str(folder / f"{name}.safetensors")]


def log(folder):
    return pd.read_json(folder / "log.jsonl", lines=True, precise_float=True).drop(columns="path").sort_index(axis=1)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pair"), np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(60, 4)) + np.eye(4)[np.arange(60) % 3], columns=list("wxyz"))
    rows.assign(label=["a", "b", "c"] * 20, patient=range(60)).to_csv(folder / "rows.csv", index=False)
    return folder, torchrun(Path(replicated.__file__), folder, *command(folder, "two"))


@pytest.mark.parametrize("case", replicated.CASES)
def test_two_processes_end_with_the_weights_and_the_log_of_one(case, pair, tmp_path):
    folder, alone = pair[0], replicated.trained(case, tmp_path)
    first, second = (safetensors.torch.load_file(folder / f"{case}{rank}.safetensors") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-6, atol=1e-8)
    pd.testing.assert_frame_equal(log(folder / case), log(tmp_path / case), rtol=1e-6)


def test_processes_with_other_arguments_are_refused(pair):
    assert all("differ in their seed" in (pair[0] / f"refusal{rank}.txt").read_text() for rank in range(2))


def test_an_error_in_one_process_stops_both_and_the_command_resumes(pair):
    folder, failed = pair
    assert failed.returncode and "Mend the file." in failed.stderr
    assert storage.read(folder / "two.run" / "checkpoint.safetensors").values["step"] in (4, 5)
    resumed = torchrun("-m", "metamed", *command(folder, "two"))
    assert resumed.returncode == 0 and resumed.stderr.count("Resuming") == resumed.stdout.count("Saved") == 1
    assert CliRunner().invoke(app, command(folder, "one")).exit_code == 0
    one, two = (dict(mm.load(folder / f"{name}.safetensors").encoder.named_parameters()) for name in ("one", "two"))
    torch.testing.assert_close(two, one)
    pd.testing.assert_frame_equal(log(folder / "two.run"), log(folder / "one.run"), rtol=1e-4)


@given(strategies.integers(0, 20), strategies.integers(1, 9))
def test_shares_follow_each_other_and_are_even(count, processes):
    shares = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "size", lambda: processes)
        patch.setattr(distributed, "rank", lambda: len(shares))
        while len(shares) < processes:
            shares.append(distributed.share(range(7, 7 + count)))
    assert [index for share in shares for index in share] == list(range(7, 7 + count))
    assert len(shares[0]) == -(-count // processes) and min(map(len, shares)) == count // processes


@pytest.mark.parametrize(("rank", "gpus", "index"), [(0, 4, 0), (3, 4, 3), (3, 2, 1)])
def test_each_process_takes_its_own_gpu_even_before_training(rank, gpus, index, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch, "empty", lambda _, device: SimpleNamespace(device=torch.device(device)))
    found = [str(choose_device(name)) for name in (None, "cuda", "cuda:7", "cpu")]
    assert found == [f"cuda:{index}", f"cuda:{index}", "cuda:7", "cpu"]
