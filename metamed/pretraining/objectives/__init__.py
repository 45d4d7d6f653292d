"""Self-supervised objectives, one per file. Importing this needs lightly."""

from metamed.pretraining.objectives.base import Objective
from metamed.pretraining.objectives.byol import BYOL
from metamed.pretraining.objectives.restoration import Restoration
from metamed.pretraining.objectives.rotation import Rotation
from metamed.pretraining.objectives.simclr import PatientSimCLR, SimCLR
from metamed.pretraining.objectives.vicreg import VICReg

OBJECTIVES: dict[str, type[Objective]] = {
    "simclr": SimCLR,
    "simclr-patient": PatientSimCLR,
    "byol": BYOL,
    "vicreg": VICReg,
    "rotation": Rotation,
    "restoration": Restoration,
}
