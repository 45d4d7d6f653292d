"""Synthetic recordings, notes and slides, and the verbs that every kind of input has to work in."""

import numpy as np
import pandas as pd
import tifffile
import torch
from safetensors.torch import save_file

import metamed as mm

PULSES = {"slow": 1.0, "usual": 2.0, "fast": 4.0, "racing": 8.0, "flutter": 16.0}
TOPICS = {
    "heart": "murmur angina stent",
    "lung": "wheeze cough sputum",
    "skin": "rash itch plaque",
    "eye": "retina cornea lens",
    "bone": "fracture splint femur",
}
STAINS = {"pink": (230, 140, 190), "blue": (90, 90, 200), "brown": (150, 100, 50), "green": (60, 170, 120)}
STAINS["red"] = (200, 40, 40)


def waves(label, seed, rate=100, seconds=4):
    """Leads "I" and "II" in millivolts. The first is the same for all classes, and the second has the class's pace."""
    rng, time = np.random.default_rng(seed), np.arange(round(rate * seconds)) / rate
    paces = np.array([[3.0], [PULSES[label]]]) * rng.uniform(0.95, 1.05, (2, 1))
    return np.sin(2 * np.pi * (paces * time + rng.random((2, 1))))


def write_edf(path, array, rate=100, leads=("I", "II"), unit="mV"):
    import edfio

    path.parent.mkdir(parents=True, exist_ok=True)
    signals = (
        edfio.EdfSignal(each, rate, label=lead, physical_dimension=unit)
        for each, lead in zip(array, leads, strict=True)
    )
    edfio.Edf(list(signals)).write(path)
    return path


def write_wfdb(path, array, rate=100, leads=("I", "II"), unit="mV"):
    import wfdb

    path.parent.mkdir(parents=True, exist_ok=True)
    about = {"formats": ["16"] * len(leads), "channel_names": list(leads), "units": [unit] * len(leads)}
    wfdb.write_signals(path.with_suffix(""), array.T, fs=rate, kind="physical", **about)
    return path


def note(label, seed, words=24):
    rng = np.random.default_rng(seed)
    usual = ["the", "patient", "was", "seen", "today", "and", "is", "well", "with", "no", "change"]
    return " ".join(rng.permutation([*rng.choice(usual, words), *TOPICS[label].split()])) + "."


def slide_pixels(label, seed, tissue=((0, 0), (1, 1)), grid=2, side=224):
    """Glass, with tissue in these squares (row, column) of a grid."""
    rng, pixels = np.random.default_rng(seed), np.full((grid * side, grid * side, 3), 242, np.uint8)
    for row, column in tissue:
        square = pixels[row * side : (row + 1) * side, column * side : (column + 1) * side]
        square[:] = STAINS[label] + rng.integers(-15, 15, (8, 8, 3)).repeat(side // 8, 0).repeat(side // 8, 1)
    return pixels


def write_slide(path, pixels, microns=0.5, levels=(1,), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for step in levels:
            size = {"resolution": (1e4 / microns / step,) * 2, "resolutionunit": "CENTIMETER"} if microns else {}
            settings = {"tile": (256, 256), "metadata": None, "subfiletype": int(step > 1)} | size | options
            file.write(pixels[::step, ::step], **settings)
    return path


def tiny_network(folder):
    """The options that name a tiny frozen network with random weights."""
    import timm

    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), folder / "weights.safetensors")
    return f"--encoder test_vit --weights {folder / 'weights.safetensors'}"


def sheet_of(labels, each, cells):
    """`cells(label, number)` gives a row's inputs."""
    rows = enumerate(np.repeat(list(labels), each).tolist())
    return pd.DataFrame([{"patient": f"p{number}", "label": label} | cells(label, number) for number, label in rows])


def files_of_the_manual(folder):
    for number, label in enumerate(["slow", "fast"] * 2):
        write_wfdb(folder / f"ecg/{number}.hea", waves(label, number))
        write_slide(folder / f"slides/{number}.svs", slide_pixels(["pink", "blue"][number % 2], number, [(0, 0)]))
    for name, suffix in {"ecg": "hea", "slides": "svs"}.items():
        sheet = sheet_of("abab", 1, lambda _, number, suffix=suffix: {"path": f"{number}.{suffix}"})
        sheet.to_csv(folder / name / "labels.csv", index=False)
    write_edf(folder / "new.edf", waves("slow", 5))
    write_slide(folder / "new.svs", slide_pixels("pink", 5))
    sheet_of(TOPICS, 4, lambda label, number: {"report": note(label, number)}).to_csv(folder / "notes.csv", index=False)


def through_the_verbs(metamed, sheet, reading="", encoder=""):
    """Runs each command on a sheet of 5 classes of 4 patients, which must be easy. Gives the last predictor."""
    labels = list(sheet.label.unique())
    turn, new = sheet.groupby("label").cumcount(), sheet.label.isin(labels[2:])
    parts = {"all": sheet, "few": sheet[(turn < 2) & sheet.label.isin(labels[3:])]}
    parts |= {"more": sheet[(turn < 2) & (sheet.label == labels[2])], "new": sheet[new & (turn >= 2)]}
    for name, part in parts.items():
        part.drop(columns=["label"] * (name == "new")).to_csv(f"{name}.csv", index=False)
    novel = ",".join(labels[2:])

    def run(words):
        return metamed(*words.split())

    assert "5 classes, 20 patients" in run(f"inspect all.csv {reading}")
    run(f"train all.csv {reading} {encoder} --novel {novel} --steps 1 --out a.safetensors")
    report = run(f"evaluate all.csv {reading} --novel {novel} --learner a.safetensors --shots 1 --count 2")
    assert "12 patients" in report
    run(f"adapt few.csv {reading} --learner a.safetensors --out b.safetensors")
    run(f"update b.safetensors more.csv {reading} --out c.safetensors")
    run("predict c.safetensors new.csv --out answers.csv")
    assert pd.read_csv("answers.csv").prediction.tolist() == parts["new"].label.tolist()

    following = run(f"suggest new.csv {reading} --learner c.safetensors --count 2 --out asked.csv").splitlines()[-1]
    asked = pd.read_csv("asked.csv")
    asked.assign(label=asked.patient.map(sheet.set_index("patient").label)).to_csv("asked.csv", index=False)
    run(following.strip().removeprefix("metamed "))
    predictor = mm.load("c-2.safetensors")
    assert sum(predictor.shots.values()) == 8
    np.testing.assert_allclose(predictor.scores(parts["new"][:1]), predictor.scores("new.csv")[:1], atol=1e-4)
    return predictor
