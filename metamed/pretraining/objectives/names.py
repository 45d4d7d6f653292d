"""The self-supervised objectives by name. Importing this needs lightly."""

from metamed.pretraining.objectives.barlow import BarlowTwins
from metamed.pretraining.objectives.base import Objective
from metamed.pretraining.objectives.byol import BYOL
from metamed.pretraining.objectives.captions import Captions
from metamed.pretraining.objectives.jigsaw import Jigsaw
from metamed.pretraining.objectives.moco import MoCo
from metamed.pretraining.objectives.restoration import Restoration
from metamed.pretraining.objectives.rotation import Rotation
from metamed.pretraining.objectives.simclr import PatientSimCLR, SimCLR
from metamed.pretraining.objectives.slices import SliceOrder, SliceSimCLR
from metamed.pretraining.objectives.vicreg import VICReg

OBJECTIVES: dict[str, type[Objective]] = {
    "simclr": SimCLR,
    "simclr-patient": PatientSimCLR,
    "simclr-slices": SliceSimCLR,
    "moco": MoCo,
    "byol": BYOL,
    "barlow": BarlowTwins,
    "vicreg": VICReg,
    "rotation": Rotation,
    "jigsaw": Jigsaw,
    "restoration": Restoration,
    "order": SliceOrder,
    "captions": Captions,
}
