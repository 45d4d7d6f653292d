"""What pictures without labels teach an encoder. It sees the common classes alone, and is tested on the rare ones."""

import warnings

import numpy as np
import torch
from common import arguments, common_and_rare, figure, print_header, print_row, timed, with_interval

import metamed as mm

STEPS, SHOTS = 1000, (1, 5, 20)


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
        made[objective] = pretrained(objective)
    views = mm.ViewEpisodes(pictures, augment="microscopy", ways=32, count=STEPS)
    clusters = mm.ClusterEpisodes(pictures, made["simclr"][0], ways=16, shots=1, queries=7, count=STEPS)
    made["view episodes"] = timed(on_episodes, views, pictures)
    made["cluster episodes"] = timed(on_episodes, clusters, pictures)
    made["default encoder"] = mm.Pretrained(trainable=False), 0.0
    compare(made, common, rare)


def continued(data):
    common, rare = common_and_rare(data, "pbc-blood")
    options = {"encoder": "resnet18.a1_in1k", "size": 64, "augment": "microscopy", "batch": 32, "lr": 3e-4}
    made = {"unchanged": (mm.Pretrained(options["encoder"], size=64, trainable=False), 0.0)}
    for label, steps in {"statistics only": 0, "simclr": 200}.items():
        made[label] = timed(mm.pretrain, common.without_labels(), steps=steps, **options)
    compare(made, common, rare)


def by_patient(data):
    common, rare = common_and_rare(data, "odir-fundus")
    made = {
        label: timed(mm.pretrain, common.without_labels(), objective, encoder=narrow(), augment="fundus", steps=steps)
        for label, (objective, steps) in {
            "random weights": ("simclr", 0),
            "simclr": ("simclr", STEPS),
            "simclr-patient": ("simclr-patient", STEPS),
            "rotation": ("rotation", STEPS),
        }.items()
    }
    compare(made, common, rare, shots=(1, 5))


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
    cases = [
        (*map(in_memory, common_and_rare(data, "pbc-blood")), "microscopy", ["moco", "barlow", "jigsaw"]),
        (*nodules.split(share=0.3), None, ["simclr-slices", "order"]),
        (in_memory(eyes).with_column("report", reports.to_numpy()), in_memory(rare_eyes), "fundus", ["captions"]),
    ]
    for common, rare, augment, objectives in cases:
        made = {}
        for name in ["random weights", "simclr", *objectives]:
            options = {"objective": name, "steps": 300} if made else {"steps": 0}
            options |= {"augment": augment, "captions": "report" if name == "captions" else None}
            made[name] = timed(mm.pretrain, common.without_labels(), encoder=narrow(), **options)
        compare(made, None, rare, shots=(5,))


def compare(made, common, rare, shots=SHOTS):
    """Ridge on each encoder, with no labels but the support set's, and then whitened by the common classes' too."""
    first = next(iter(made))
    plain = {label: mm.Ridge(encoder) for label, (encoder, _) in made.items()}
    whitened = common and {label: mm.train(common, each, steps=0, validate=False) for label, each in plain.items()}
    for learners in filter(None, (plain, whitened)):
        report = mm.evaluate(rare, learners, shots=shots, count=100, baselines=False, calibration=False)
        print("\nWith no labels" if learners is plain else "\nWith the common classes' labels")
        print_header("Encoder", *(cell for count in shots for cell in (f"{count}-shot", "Gain")), "Core-minutes")
        for label, (_, seconds) in made.items():
            cells = []
            for count in shots:
                gain = "" if label == first else with_interval(figure(report, label, count, "gain", first), "+")
                cells += [figure(report, label, count).value, gain]
            print_row(label, *cells, seconds / 60)


if __name__ == "__main__":
    parts = {"from-scratch": from_scratch, "continued": continued, "by-patient": by_patient, "short": short_runs}
    data, names = arguments(__doc__, parts)
    for name in names:
        parts[name](data)
