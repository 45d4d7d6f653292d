import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from cohort_files import HPOA, OBO, packet, pictures, values, write, write_json
from PIL import Image

from tasksets.catalog import CATALOG, hpoa, listing, medmnist, omniglot
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body = self.server.files.get(self.path[1:])
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(self.server.spoil(body or b""))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for every publisher, so that no test can reach a real one."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files, server.requests, server.spoil = {}, 0, lambda body: body
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        for module in (hpoa, medmnist, omniglot):
            monkeypatch.setattr(module, "URL", f"http://127.0.0.1:{server.server_port}/{{file}}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def blood(server, monkeypatch):
    file = io.BytesIO()
    np.savez(file, train_images=np.zeros((2, 28, 28, 3), np.uint8), train_labels=np.array([[7], [0]], np.uint8))
    server.files["bloodmnist.npz"] = file.getvalue()
    monkeypatch.setitem(medmnist.SETS["bloodmnist"].md5, 28, hashlib.md5(file.getvalue()).hexdigest())


def test_a_set_is_downloaded_once(server, blood):
    for name in ("bloodmnist", "BloodMNIST"):
        cohort = Cohort.read(name)
        assert values(cohort.table.label) == ["platelet", "basophil"]
    assert (server.requests, cohort.reading.patients_known) == (1, False)
    assert CATALOG["bloodmnist"].novel_in(cohort) == ("basophil",)


@pytest.mark.parametrize(
    ("spoil", "message"), [(lambda body: body[:100], "could not be downloaded"), (lambda body: body[::-1], "checksum")]
)
def test_a_spoiled_download_leaves_nothing(server, blood, tmp_path, spoil, message):
    whole, server.spoil = server.spoil, spoil
    with pytest.raises(InputError, match=message):
        Cohort.read("bloodmnist")
    assert not list((tmp_path / "cache/datasets").iterdir())
    server.spoil = whole
    assert len(Cohort.read("bloodmnist")) == 2


def test_a_cached_file_that_was_damaged_is_fetched_again(server, blood, tmp_path):
    write(tmp_path / "cache/datasets/bloodmnist.npz", "damaged")
    assert len(Cohort.read("bloodmnist")) == 2


def test_a_file_that_is_gone():
    with pytest.raises(InputError, match=r"octmnist_64\.npz.*files="):
        Cohort.read("octmnist_64")


def test_the_published_files_have_the_checksums(data, server):
    assert Cohort.read("breastmnist", files=data / "medmnist").table.label.value_counts()["malignant"] == 210
    assert len(Cohort.read("retinamnist", files=data / "medmnist")) == 1600
    assert server.requests == 0


def test_omniglot(server, monkeypatch):
    for part, alphabet in [("images_background", "Latin"), ("images_evaluation", "Keble")]:
        picture, file = io.BytesIO(), io.BytesIO()
        paper = Image.new("1", (105, 105), 1)
        paper.paste(0, (0, 0, 50, 105))
        paper.save(picture, "PNG")
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(f"{part}/{alphabet}/character01/0001_07.png", picture.getvalue())
        server.files[f"{part}.zip"] = file.getvalue()
        monkeypatch.setitem(omniglot.MD5, f"{part}.zip", hashlib.md5(file.getvalue()).hexdigest())
    cohort = Cohort.read("omniglot")
    assert cohort.classes == ("Keble/character01", "Latin/character01")
    assert cohort.source.array[0, 14, [0, 27]].tolist() == [255, 0]
    assert cohort.reading.patients_known


def test_omniglot_s_split_is_the_usual_one(data):
    for part, classes in CATALOG["omniglot"].splits.items():
        assert sorted(classes) == sorted((data / f"omniglot/splits/{part}.txt").read_text().split())


def test_ham10000_from_the_publisher_s_layout(tmp_path):
    with pytest.raises(InputError, match="files="):
        Cohort.read("ham10000")
    pictures(tmp_path, "HAM10000_images_part_1/ISIC_1.jpg", "HAM10000_images_part_2/ISIC_2.jpg", "copy/ISIC_2.jpg")
    rows = "lesion_id,image_id,dx,dx_type,dataset\nHAM_1,ISIC_2,df,histo,rosendahl\nHAM_1,ISIC_1,df,histo,rosendahl\n"
    write(tmp_path / "HAM10000_metadata", rows)
    table = Cohort.read("ham10000", files=tmp_path).table
    expected = ["df", "HAM_1", "rosendahl", str(tmp_path / "HAM10000_images_part_2/ISIC_2.jpg")]
    assert table[["label", "patient", "site", "path"]].iloc[0].tolist() == expected


@pytest.mark.parametrize(("task", "labels"), [(None, ["drusen", "normal"]), ("signs", ["fluid|scar", "scar"])])
def test_medimeta_from_the_publisher_s_layout(tmp_path, task, labels):
    pictures(tmp_path, "images/000000.tiff", "images/000001.tiff")
    tasks = "- {task_name: disease, labels: {0: normal, 1: drusen}}\n- {task_name: signs, labels: {0: fluid, 1: scar}}"
    write(tmp_path / "info.yaml", f"id: oct\ntasks:\n{tasks}\n")
    rows = "images/000000.tiff,1,a/1.jpg,train,p7\nimages/000001.tiff,0,a/2.jpg,test,p8\n"
    write(tmp_path / "annotations.csv", f"filepath,tasks/disease,original_filepath,original_split,patient_id\n{rows}")
    (tmp_path / "task_labels").mkdir()
    np.save(tmp_path / "task_labels/disease.npy", [1, 0])
    np.save(tmp_path / "task_labels/signs.npy", [[1, 1], [0, 1]])
    table = Cohort.read("medimeta", files=tmp_path, label=task).table
    assert (table.label.tolist(), table.patient.tolist()) == (labels, ["p7", "p8"])
    with pytest.raises(InputError, match='"signs"'):
        Cohort.read("medimeta", files=tmp_path, label="sign")
    with pytest.raises(InputError, match=r"info\.yaml"):
        Cohort.read("medimeta", files=tmp_path / "images")


def test_phenopackets_from_the_publisher_s_layout(tmp_path):
    write(tmp_path / "hp.obo", OBO)
    for number in range(30):
        case = packet(f"case {number}", "ABC"[number % 3], ["HP:0000002"], paper=f"PMID:{number % 2}")
        write_json(tmp_path / f"notebooks/GENE/phenopackets/{number}.json", case)
    cohort = Cohort.read("phenopackets", files=tmp_path)
    assert cohort.source.ontology.version == "test/2025-01-01"
    assert CATALOG["phenopackets"].novel_in(cohort) == ("A", "C")


def test_every_entry_is_listed_with_a_split_that_can_be_used():
    text = listing()
    for name, entry in CATALOG.items():
        assert name.partition("_")[0] in text and entry.licence in text
        classes = [each for part in entry.splits.values() for each in part]
        assert len(classes) == len(set(classes)) and all(len(part) >= 2 for part in entry.splits.values())


def test_the_annotations_come_with_their_ontology(server, monkeypatch):
    server.files = {"phenotype.hpoa": HPOA.encode(), "hp.obo": OBO.encode()}
    with pytest.raises(InputError, match="checksum"):
        Cohort.read("hpoa")
    for name, content in server.files.items():
        monkeypatch.setitem(hpoa.CHECKSUMS, name, hashlib.md5(content).hexdigest())
    diseases = Cohort.read("hpoa")
    assert diseases.classes == ("A (OMIM:a)", "B (OMIM:b)")
    assert diseases.source.notes() == {"ontology": "test/2025-01-01 (3 terms)", "annotations": "2025-01-02"}
