"""What pictures without labels teach an encoder. It sees the common classes alone, and is tested on the rare ones."""

import warnings
from functools import partial

import numpy as np
import torch
from common import arguments, common_and_rare, figure, print_header, print_row, timed, with_interval

import metamed as mm
from metamed.backbones.origins import DEFAULT_MODEL

STEPS = 1000


def narrow():
    torch.manual_seed(0)
    return mm.Conv4(width=16, size=32)


def on_episodes(episodes, pictures):
    """A prototypical network's encoder, then frozen and whitened as all the others are."""
    learner = mm.train(episodes, mm.ProtoNet(narrow()), lr=3e-3, validate=False)
    return mm.pretrain(pictures, encoder=learner.encoder, augment="microscopy", steps=0)


def from_scratch(data):
    common, rare = common_and_rare(data, "pbc-blood")
    pictures, made = common.without_labels(), {}

    def pretrained(objective, steps=STEPS):
        return timed(mm.pretrain, pictures, objective, encoder=narrow(), augment="microscopy", steps=steps)

    made["random weights"] = pretrained("simclr", steps=0)
    warnings.filterwarnings("ignore", "Pictures from microscopy have no up")  # That row is here to show it.
    for objective in ("simclr", "byol", "vicreg", "rotation", "restoration", "simclr+restoration"):
        made[f"`{objective}`"] = pretrained(objective)
    views = mm.ViewEpisodes(pictures, augment="microscopy", ways=32, count=STEPS)
    clusters = mm.ClusterEpisodes(pictures, made["`simclr`"][0], ways=16, shots=1, queries=7, count=STEPS)
    made["view episodes"] = timed(on_episodes, views, pictures)
    made["cluster episodes"] = timed(on_episodes, clusters, pictures)
    made["`Pretrained(trainable=False)`"] = mm.Pretrained(trainable=False), 0.0
    compare("Conv-4 on pbc-blood", made, rare, shots=(1, 5, 20))


def continued(title, common, rare, model, objectives, steps, **options):
    """From a published network, beside that network as it is, at the same size."""
    made = {"unchanged": (mm.Pretrained(model, size=options["size"], trainable=False), 0.0)}
    pretrained = partial(timed, mm.pretrain, common.without_labels(), encoder=model, batch=32, **options)
    made["`steps=0`"] = pretrained(steps=0)
    for objective in objectives:
        made[f"{steps} steps of `{objective}`"] = pretrained(objective, steps=steps)
    compare(title, made, rare)


def from_resnet(data):
    options = {"size": 64, "augment": "microscopy", "lr": 3e-4}
    sides = common_and_rare(data, "pbc-blood")
    continued("ResNet-18 on pbc-blood", *sides, "resnet18.a1_in1k", ["simclr"], 200, **options)


def from_default(data):
    """At half the usual size, as in tuning, on the set that the default network suits least."""
    sides = common_and_rare(data, "chromosomes")
    continued("DINOv2-S on chromosomes", *sides, DEFAULT_MODEL, ["simclr", "vicreg"], 80, size=112, lr=3e-5)


def by_patient(data):
    common, rare = common_and_rare(data, "odir-fundus")
    made = {
        label: timed(mm.pretrain, common.without_labels(), objective, encoder=narrow(), augment="fundus", steps=steps)
        for label, (objective, steps) in {
            "random weights": ("simclr", 0),
            "`simclr`": ("simclr", STEPS),
            "`simclr-patient`": ("simclr-patient", STEPS),
            "`rotation`": ("rotation", STEPS),
        }.items()
    }
    compare("Conv-4 on odir-fundus", made, rare)


def in_memory(cohort):
    """So that the files are read once for all the runs."""
    return mm.Cohort.from_arrays(narrow().prepare(cohort), cohort.column("label"), patients=cohort.column("patient"))


def short_runs(data):
    """300 steps each. The fundus photographs' captions are made from their columns, and name the diagnosis."""
    saved = np.load(data / "lidc-nodules-3d/nodules.npz")
    nodules = mm.Cohort.from_arrays(saved["volumes"][:, :, None, ::2, ::2], saved["labels"], patients=saved["patients"])
    eyes, rare_eyes = common_and_rare(data, "odir-fundus")
    table = eyes.table.astype(str)
    reports = table.sex + ", aged " + table.age + ", " + table.eye + " eye: " + table.label.str.replace("_", " ")
    blood, rare_blood = map(in_memory, common_and_rare(data, "pbc-blood"))
    eyes = in_memory(eyes).with_column("report", reports.to_numpy())
    cases = {
        "pbc-blood": (blood, rare_blood, "microscopy", ["moco", "barlow", "jigsaw"]),
        "lidc-nodules-3d": (*nodules.split(share=0.3), None, ["simclr-slices", "order"]),
        "odir-fundus": (eyes, in_memory(rare_eyes), "fundus", ["captions"]),
    }
    for title, (common, rare, augment, objectives) in cases.items():
        pretrained = partial(timed, mm.pretrain, common.without_labels(), augment=augment)
        made = {"random weights": pretrained(encoder=narrow(), steps=0)}
        for name in ["simclr", *objectives]:
            captions = "report" if name == "captions" else None
            made[f"`{name}`"] = pretrained(name, encoder=narrow(), steps=300, captions=captions)
        compare(f"300 steps on {title}", made, rare, shots=(5,))


def compare(title, made, rare, shots=(1, 5)):
    """Ridge on each encoder, with no labels but the support set's. Gains are over the first, at 5 shots."""
    first = next(iter(made))
    learners = {label: mm.Ridge(encoder) for label, (encoder, _) in made.items()}
    report = mm.evaluate(rare, learners, shots=shots, count=100, baselines=False, calibration=False)
    print_header(title, *(f"{count}-shot" for count in shots), "Gain at 5 shots", "Core-minutes")
    for label, (_, seconds) in made.items():
        gain = "" if label == first else with_interval(figure(report, label, 5, "gain", first), "+")
        print_row(label, *(figure(report, label, count).value for count in shots), gain, seconds / 60)
    print()


if __name__ == "__main__":
    parts = {"from-scratch": from_scratch, "by-patient": by_patient, "short": short_runs}
    parts |= {"from-resnet": from_resnet, "from-default": from_default}
    data, names = arguments(__doc__, parts)
    for name in names:
        parts[name](data)
