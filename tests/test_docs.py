"""The manual's code runs: each page's `python` blocks and `metamed` commands, in order.

The files that it names are synthetic, the pretrained networks are tiny and random, and training is cut short.
"""

import re
import shlex
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import dicom_files
import nibabel
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from adaptation.test_suggestions import fill
from cohort_files import HPOA, OBO, packet, write, write_json
from encoders.test_bags import slides
from kind_files import files_of_the_manual
from served import hospital
from targets.test_regression import visits
from targets.test_segmentation import AFFINE, phantom
from toys import blobs, mlp

import metamed as mm
from metamed.backbones import origins, sentences
from metamed.backbones.libraries import timm_models
from metamed.core.randomness import seeded
from metamed.encoders.nested import questions
from metamed.encoders.sequences import notes
from metamed.evaluation import methods
from metamed.evaluation.tasks import SegmentationTask, Task
from metamed.targets import Target
from tasksets.samplers.tensors import TensorEpisodes

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]
SKIN = {"plain": "nv", "lobed": "mel", "oval": "bkl", "ringed": "bcc", "striped": "akiec", "dotted": "df"}
SKIN["lobed striped"] = "vasc"


def pictures(folder):
    table = mm.synthetic_lesions(folder / "lesions", patients=12, size=16).table.drop_duplicates("patient")
    table = table.drop(columns=["group", "site"])
    skin = table[table.label.isin(SKIN)].assign(label=table.label.map(SKIN), sex=np.resize(["f", "m"], 84))
    skin.rename(columns={"patient": "lesion"}).to_csv(folder / "manifest.csv", index=False)
    skin.to_excel(write(folder / "study/labels.xlsx", ""), index=False)
    others = table[~table.label.isin(SKIN)].assign(label=np.resize(["akiec", "df", "vasc"], 54))
    for number, row in enumerate(others.itertuples()):
        place = f"five-of-each/{row.label}" if number < 15 else f"more/{row.label}" if number < 18 else "pool"
        shutil.copy(row.path, write(folder / place / f"{number}_a.png", ""))
    others.assign(label=np.resize(["mass", "effusion|mass", "none", "effusion"], 54)).to_csv(
        folder / "films.csv", index=False
    )
    asked = others.drop(columns="patient").rename(columns={"label": "answer"})
    asked.assign(question="is it dark ?").to_csv(folder / "questions.csv", index=False)


def scans(folder):
    for name in ("new.dcm", "new/a.dcm", "chest.dcm"):
        dicom_files.write(folder / name, np.arange(256, dtype="uint8").reshape(16, 16))
    shutil.copy(dicom_files.write_series(folder / "ct_series", dicom_files.hounsfield())[0], folder / "slice.dcm")
    dicom_files.write_series(folder / "export", dicom_files.hounsfield(), SeriesDescription="T2")
    write(folder / "labels.csv", "patient,label\np1,ill\n")
    write(folder / "organs/manifest.csv", "path,mask,patient\n" + "".join(f"{n}.nii,m{n}.nii,{n}\n" for n in range(4)))
    write(folder / "volumes.csv", "path,label,patient\n" + "".join(f"organs/{n}.nii,{n % 2},{n}\n" for n in range(4)))
    for number in range(5):
        for name, array in zip(
            ("new.nii.gz" if number == 4 else f"{number}.nii", f"m{number}.nii"), phantom(number), strict=True
        ):
            nibabel.Nifti1Image(array.astype("float32"), AFFINE).to_filename(folder / "organs" / name)


def tables(folder):
    write(folder / "hp.obo", OBO)
    write(folder / "phenotype.hpoa", HPOA)
    write_json(folder / "patient.json", packet("new", "A", ["HP:0000002"]))
    solved = (f"{n},{'ABCD'[n % 4]},HP:000000{2 + n % 2}\n" for n in range(16))
    write(folder / "solved.csv", "patient,disease,terms\n" + "".join(solved))
    write(folder / "profiles.csv", "disease,terms\nA,HP:0000002\nB,HP:0000003\n")
    write(folder / "cases.csv", "patient,disease,hpo\n1,A,HP:0000002\n")
    write_json(folder / "phenopackets/1.json", packet("one", "A", ["HP:0000002"]))
    visits().to_csv(folder / "visits.csv", index=False)
    slides(20)[0].to_csv(folder / "patches.csv", index=False)
    slides(3, seed=1)[0].drop(columns="label").to_csv(folder / "new-patches.csv", index=False)
    rows = pd.DataFrame(blobs(2, 20).source.stack(np.arange(40))).add_prefix("x")
    rows.assign(disease=["yes", "no"] * 20).to_csv(folder / "heart.csv", index=False)
    rows.assign(**{f"reader {n}": ["ill", "well"] * 20 for n in (1, 2, 3)}).to_csv(folder / "ratings.csv", index=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for make in (pictures, scans, tables, files_of_the_manual):
        make(folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    safetensors.torch.save_file({}, folder / "resnet50.safetensors")
    return folder


def tiny(design, size, weights):
    """In place of every network of timm's."""
    with seeded(0):
        return timm.models.VisionTransformer(size, size // 4, num_classes=0, embed_dim=8, depth=12, num_heads=1)


@pytest.fixture
def names(files, metamed, monkeypatch, tmp_path, bert):
    """What the pages take as given."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(timm_models, "create", tiny)
    monkeypatch.setattr(origins, "_shared", cache(origins._shared.__wrapped__))
    monkeypatch.setattr(origins, "published_file", lambda *_: files / "resnet50.safetensors")
    for reader in (questions, notes):
        monkeypatch.setattr(reader, "published", lambda _, *more: sentences.published(str(bert[0]), *more))
    monkeypatch.setattr(Target, "validation_episodes", 2)
    monkeypatch.setattr(mm.ClassEpisodes, "__iter__", lambda self: map(self.draw, range(min(self.count, 3))))
    monkeypatch.setattr(TensorEpisodes, "__len__", lambda _: 2)
    for owner, verb in [(mm, "train"), (methods, "train"), (mm, "pretrain")]:
        whole = getattr(owner, verb)
        monkeypatch.setattr(owner, verb, lambda *args, whole=whole, **more: whole(*args, **more | {"steps": 1}))
    for task in (Task, SegmentationTask):
        monkeypatch.setattr(task, "default_count", 2)
    common, rare = mm.Cohort.read("manifest.csv", patient="lesion").split(classes=["akiec", "df", "vasc"])
    (learner := mm.Ridge().fit(common)).save("skin.safetensors")
    given = {"common": common, "rare": rare, "skin": common, "blood": rare, "learner": learner, "body": mlp()}
    given |= {"width": 6, "steps": 1}
    given |= {"support": mm.Cohort.read("five-of-each"), "pool": mm.Cohort.read("pool")}
    given["ratings"] = pd.read_csv("ratings.csv").filter(like="reader")
    given["dataset"] = torch.utils.data.TensorDataset(torch.randn(96, 8), torch.arange(96) % 8)
    return given | {"mm": mm, "torch": torch, "__name__": "manual"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, names, metamed, request, monkeypatch):
    if page.stem == "other-libraries":
        request.getfixturevalue("l2l")
    if page.stem == "data":  # Downloads have tests of their own.
        blood = mm.Cohort.from_arrays(np.eye(4), [*mm.CATALOG["bloodmnist"].novel, "other", "other"][:4])
        for name in ("bloodmnist", "ham10000"):
            monkeypatch.setitem(mm.CATALOG, name, replace(mm.CATALOG[name], read=lambda _: blood))
    if page.stem == "rare-disease":  # It trains the learner that the other pages take as given.
        Path("skin.safetensors").unlink()
    if page.stem in ("site", "deploying", "server"):
        hospital(monkeypatch)
    ran = 0
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            ran += 1
        for line in code.splitlines() if language == "sh" else ():
            words = shlex.split(re.sub(r"^torchrun .* -m ", "", line), comments=True)
            if words[:1] == ["metamed"] and words[1] != "fetch":
                mm.LEARNERS._classes.pop("tight", None)  # A command's process would not have run the page's Python.
                metamed(*(file for word in words[1:] for file in (Path().glob(word) if "*" in word else [word])))
                ran += 1
            if "fills in" in line:
                fill("round1.xlsx", ["akiec", "df"] * 3)
    assert ran or page.stem == "installing"
