"""What each of two processes does for test_distributed.py. As a script: `replicated.py FOLDER COMMAND...`."""

import json
import os
import signal
import sys
from pathlib import Path

import safetensors.torch
import torch
from torch import nn
from toys import blobs, mlp

import metamed as mm
from metamed.cli import main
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
    state = mm.train(blobs(), learner(seed).double(), **options, **dict(*more)).state_dict()
    return {name: value.contiguous() for name, value in state.items() if isinstance(value, torch.Tensor)}


def messages_of_faults(folder, rank):
    def failing(error):
        class Failing(mm.ProtoNet):
            def loss(self, episode):
                if rank:
                    raise error
                return super().loss(episode)

        return Failing(mlp())

    requests = {
        "bad input": {"learner": failing(mm.InputError("Mend the file."))},
        "bug": {"learner": failing(KeyError("slip"))},
        "other arguments": {"seed": rank},
        "taken folder": {"run": folder / "taken"},
    }
    for name, options in requests.items():
        try:
            mm.train(blobs(), steps=2, batch=2, validate=False, device="cpu", **options)
        except Exception as error:
            yield name, f"{type(error).__name__}: {error}"


def die_in_step(step):
    """The second process kills itself, and the first checkpoints every step until then."""
    close = Trainer._close_step

    def closing(self):
        self._next_save = 0
        if self.state.step == step and not self.run.writes:
            os.kill(os.getpid(), signal.SIGKILL)
        close(self)

    Trainer._close_step = closing


if __name__ == "__main__":
    folder, rank = Path(sys.argv.pop(1)), int(os.environ["RANK"])
    (folder / f"faults{rank}.json").write_text(json.dumps(dict(messages_of_faults(folder, rank))))
    for case in CASES:  # The processes start from different weights, as unseeded modules do.
        safetensors.torch.save_file(trained(case, folder, seed=rank), folder / f"{case}{rank}.safetensors")
    die_in_step(5)
    main()
