"""Code that runs between the steps of training."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from metamed.core import distributed
from metamed.core.output import PathLike
from tasksets.common.errors import InputError

Scores = dict[str, float]  # "accuracy" and "loss"


@dataclass
class TrainingState:
    """Where training stands. A resumed run has the state that an unbroken one would.

    Attributes:
        module: The learner that is being trained. In "pooling" and "weights" it is a copy that serves that stage alone.
        stage: What is being trained, in this order: "tuning" for the network, "pooling" for the encoder's pooling,
            "weights" for the weights of its parts, and "learner".
            A run has only the stages that it needs. Each has its own optimiser, steps and validations.
        step, steps: How many steps this stage has taken, and how many are planned.
        terms: The last step's "loss", and the terms that it named with `Learner.logged`.
        validation: The "accuracy" and "loss" at each step that was validated.
        kept_step: The step whose weights would be kept if training ended now.
        notes: For callbacks to keep what JSON can hold. It is part of the checkpoint.
        stop: Set it, in any process, to end training at this step. Later stages take no step.
        end_stage: Set it, in any process, to go on to the next stage.
    """

    module: nn.Module
    optimizer: torch.optim.Optimizer
    steps: int
    stage: str = "learner"
    step: int = 0
    terms: dict[str, float] = field(default_factory=dict)
    validation: dict[int, Scores] = field(default_factory=dict)
    kept_step: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    stop: bool = False
    end_stage: bool = False

    @property
    def finished(self) -> bool:
        """Whether this stage will take no further step."""
        return self.stop or self.end_stage or self.step >= self.steps

    @property
    def loss(self) -> float:
        """The last step's loss, over all processes. It is NaN before the first step."""
        return self.terms.get("loss", float("nan"))

    @property
    def leads(self) -> bool:
        """Whether this is the process that should write files and print. Callbacks run in all of them."""
        return distributed.leads()


class Callback:
    """Code that `train` calls in every stage. Override any of these methods, and pass it in `callbacks=`."""

    def on_start(self, state: TrainingState) -> None:
        """Called when a stage starts or resumes, before its first step."""

    def on_step(self, state: TrainingState) -> None:
        """Called when the weights have just moved. Validation and the checkpoint come next."""

    def on_validation(self, state: TrainingState) -> None:
        """Called when `state.validation[state.step]` is new."""

    def on_end(self, state: TrainingState) -> None:
        """Called when a stage has ended, and the module has the weights of `state.kept_step`."""

    def close(self) -> None:
        """Release what `on_start` opened. It is called after each stage, and after an error too."""


@dataclass
class EarlyStopping(Callback):
    """End a stage once `patience` validations in a row have not beaten the best accuracy."""

    patience: int = 3

    def on_step(self, state: TrainingState) -> None:
        if not state.validation and state.stage == "learner":
            raise InputError("EarlyStopping needs validation. Leave out validate=False.")

    def on_validation(self, state: TrainingState) -> None:
        accuracies = [scores["accuracy"] for scores in state.validation.values()]
        state.end_stage |= len(accuracies) - 1 - accuracies.index(max(accuracies)) >= self.patience


@dataclass
class TensorBoard(Callback):
    """Write the loss, its named terms and the validation scores for `tensorboard --logdir`.

    Each stage has a subfolder, which TensorBoard shows as a run of that name.
    """

    folder: PathLike

    def on_start(self, state: TrainingState) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise InputError("The TensorBoard callback needs tensorboard. Run pip install tensorboard.") from error
        # What an interrupted run wrote after its last checkpoint is hidden, since those steps are taken again.
        folder = str(Path(self.folder, state.stage))
        self._writer = SummaryWriter(folder, purge_step=state.step + 1) if state.leads else None

    def on_step(self, state: TrainingState) -> None:
        self._write("training", state.terms, state.step)

    def on_validation(self, state: TrainingState) -> None:
        self._write("validation", state.validation[state.step], state.step)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write(self, group: str, values: Scores, step: int) -> None:
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)
