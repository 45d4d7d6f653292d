"""What each of two processes does for test_distributed.py. As a script: `replicated.py FOLDER COMMAND...`."""

import os
import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from toys import blobs, mlp

import metamed as mm
from metamed.cli import main
from metamed.core.modules import trained_tensors
from metamed.training.callbacks import Callback
from metamed.training.loop import Trainer


class Choosy(mm.ProtoNet):
    """Only some episodes use one parameter and log a term, and none uses another."""

    def build(self, width):
        super().build(width)
        self.sometimes, self.never = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def loss(self, episode):
        toll = self.logged("toll", self.sometimes**2) if episode.support.classes[0] < "c2" else 0
        return super().loss(episode) + toll


def noisy(seed):
    return nn.Sequential(mlp(seed=seed), nn.Tanh(), nn.BatchNorm1d(6), nn.Dropout(0.2))


class StoppedByTheLast(Callback):
    def on_step(self, state):
        state.stop = state.step == 6 and int(os.environ.get("RANK", 1)) == 1


OPEN = {
    "optimizer": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    "schedule": lambda optimizer, steps: torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5),
    "callbacks": [StoppedByTheLast()],
}
CASES = {  # The learner, the batch, and further options.
    "an own optimiser, and a stop in one process": (lambda seed: mm.ProtoNet(mlp(seed=seed)), 2, OPEN),
    "uneven shares with running statistics": (lambda seed: mm.ProtoNet(noisy(seed)), 3),
    "a process with no episode": (lambda seed: mm.ProtoNet(noisy(seed)), 1),
    "stacked episodes": (lambda seed: mm.MAML(mlp(seed=seed), inner_steps=2), 6),
    "parameters without a gradient": (lambda seed: Choosy(mlp(seed=seed)), 2),
}


def trained(case, folder, seed=0):
    learner, batch, *more = CASES[case]
    options = {"steps": 8, "batch": batch, "validate": batch == 1, "run": folder / case, "device": "cpu"}
    result = mm.train(blobs(), learner(seed).double(), **options, **dict(*more))
    # Running statistics follow the first process's episodes, which with a batch of 1 are all of them.
    tensors = trained_tensors(result) if batch == 1 else dict(result.named_parameters())
    return {name: value.detach().contiguous() for name, value in tensors.items()}


def fail_in_step(step):
    """The second process meets a bad input, and the first checkpoints every step until then."""
    close = Trainer._close_step

    def closing(self):
        self._next_save = 0
        if self.state.step == step and not self.run.writes:
            raise mm.InputError("Mend the file.")
        close(self)

    Trainer._close_step = closing


if __name__ == "__main__":
    folder, rank = Path(sys.argv.pop(1)), int(os.environ["RANK"])
    try:
        mm.train(blobs(), steps=2, batch=2, validate=False, device="cpu", seed=rank)
    except mm.InputError as error:
        (folder / f"refusal{rank}.txt").write_text(str(error))
    for case in CASES:  # The processes start from different weights, as unseeded modules do.
        safetensors.torch.save_file(trained(case, folder, seed=rank), folder / f"{case}{rank}.safetensors")
    fail_in_step(5)
    main()
