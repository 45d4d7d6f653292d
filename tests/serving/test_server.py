import io
import json
import logging
import socket
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dicom_files
import numpy as np
import pytest
from kind_files import waves, write_wfdb
from PIL import Image
from served import TOKEN, Client, diseases, served, ward
from torch import nn
from toys import blobs, first

import metamed as mm
from metamed.backbones.cache import FEATURES
from metamed.cli.serving import listening
from tasksets.inputs.files import source


@pytest.fixture(scope="module")
def pictures(lesions):
    support, rest = first(lesions.split(classes=["plain", "ringed", "oval"])[1], 6)
    frozen = nn.Sequential(nn.AvgPool2d(4), nn.Flatten())
    predictor = mm.adapt(support, encoder=mm.Pretrained(frozen, size=32))
    with served(predictor, most_megabytes=1) as client:
        yield client, predictor, [rest.source.locations[row] for row in rest.rows[:12]]


@pytest.fixture(scope="module")
def table():
    predictor = mm.adapt(mm.Cohort.read(ward(30)))
    with served(predictor) as client:
        yield client, predictor


def upload(client, *files, **query):
    parts = [("file", (each.name, each.read_bytes()) if isinstance(each, Path) else each) for each in files]
    return client.post("/v1/predict", files=parts, params=query)


def test_files_get_the_predictors_answers_and_a_bad_one_fails_alone(pictures):
    client, predictor, paths = pictures
    *answers, bad = upload(client, *paths, ("../<x>.png", b"no picture")).json()["answers"]
    assert [each["prediction"] for each in answers] == predictor.predict(paths)
    assert [each["possible"] for each in answers] == predictor.predict_set(paths)
    assert [each["unusual"] for each in answers] == predictor.unusual(paths).tolist()
    assert np.allclose([each["probability"] for each in answers], predictor.predict_proba(paths).max(1), atol=1e-4)
    assert bad["input"] == "../<x>.png" and "damaged" in bad["error"] and tempfile.gettempdir() not in bad["error"]


def test_nothing_of_a_request_is_kept(pictures, tmp_path, monkeypatch, caplog, capfd):
    client, predictor, _ = pictures
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "cache"))
    Image.effect_noise((16, 16), 50).save(picture := io.BytesIO(), "PNG")
    remembered = len(FEATURES._shared), len(source._digests), len(source._identities)
    (answer,) = upload(client, ("Jane Doe.png", picture.getvalue()), explain=True).json()["answers"]
    assert answer["explanation"]["heat_map"].startswith("data:image/jpeg")
    assert remembered == (len(FEATURES._shared), len(source._digests), len(source._identities))

    monkeypatch.setattr(type(predictor), "read", lambda _, paths: {}[paths[0].name])
    with caplog.at_level(logging.INFO, "metamed"):
        assert "KeyError" in upload(client, ("Jane.png", picture.getvalue())).json()["answers"][0]["error"]
    assert "KeyError" in caplog.text and "Jane" not in caplog.text + "".join(capfd.readouterr())
    assert not list(tmp_path.iterdir())


def test_no_path_is_taken_from_a_client(pictures):
    client, _, (path, *_) = pictures
    header = f"NDims = 2\nDimSize = 4 4\nElementType = MET_UCHAR\nElementDataFile = {path}\n"
    replies = [
        client.post("/v1/predict", json={"rows": [{"path": str(path)}]}),
        *(upload(client, (name, f"path\n{path}\n")) for name in ("list.csv", "list.txt", "list")),
        upload(client, ("scan.mhd", "ObjectType = Image\n" + header)),
    ]
    assert all(set(answer) == {"input", "error"} for each in replies for answer in each.json()["answers"])
    assert client.post("/v1/predict", files={"file": (None, str(path))}).status_code == 422


def test_every_route_with_data_needs_the_token(pictures):
    client = pictures[0]
    described = client.get("/openapi.json", headers={"Authorization": None}).json()["paths"]
    assert set(described["/v1/predict"]["post"]["requestBody"]["content"]) == {
        "multipart/form-data",
        "application/json",
    }
    for path, methods in described.items():
        for token in (None, "Bearer ", "Bearer wrong", "Bearer é"):
            reply = client.request(next(iter(methods)), path, headers={"Authorization": token})
            assert reply.status_code == (200 if path == "/health" else 401)
    assert "default-src 'none'" in client.get("/", headers={"Authorization": None}).headers["Content-Security-Policy"]


def test_the_page_answers_only_for_its_own_files(table):
    client = table[0]
    assert client.get("/page.js").headers["Content-Type"].startswith("text/javascript")
    assert client.get("/v1/model/").json() == client.get("/v1/model").json()
    assert client.get("/v1/predict").status_code == 405
    assert client.post("/v1/predicts").status_code == client.get("/__init__.py").status_code == 404


@pytest.mark.slow
def test_uploads_past_the_limits_are_refused(pictures):
    client, _, paths = pictures
    assert upload(client, ("big.png", bytes(1_100_000))).status_code == 413
    assert client.post("/v1/predict", data=(bytes(100_000) for _ in range(11))).status_code == 413
    assert "1000" in upload(client, *[("a.png", b"")] * 1001).json()["detail"]
    Image.new("1", (13_000, 13_000)).save(vast := io.BytesIO(), "PNG")
    refused, answered = upload(client, ("vast.png", vast.getvalue()), paths[0]).json()["answers"]
    assert "pixels" in refused["error"] and "prediction" in answered


def test_a_series_is_one_input(pictures, tmp_path):
    client, predictor, _ = pictures
    files = dicom_files.write_series(tmp_path, dicom_files.hounsfield())
    (answer,) = upload(client, *files, together=True).json()["answers"]
    assert answer["probability"] == pytest.approx(predictor.predict_proba([tmp_path]).max(), abs=1e-4)


def test_rows_as_json_or_as_a_sheet(table):
    client, predictor = table
    new = ward(7, seed=1)
    rows, expected = json.loads(new.to_json(orient="records")), predictor.predict(new)
    rows[4]["fever"] = "high"
    answers = client.post("/v1/predict", json={"rows": rows}).json()["answers"]
    assert [each.get("prediction") for each in answers] == [*expected[:4], None, *expected[5:]]
    assert answers[4]["input"] == "row 5" and "fever" in answers[4]["error"]

    answers = upload(client, ("new.csv", new.to_csv(sep=";", decimal=",", index=False)), explain=True).json()["answers"]
    assert np.allclose([each["probability"] for each in answers], predictor.predict_proba(new).max(1), atol=1e-4)
    assert answers[0]["explanation"]["parts"][0]["name"] == predictor.explain(new[:1])[0].strongest().index[0]
    assert '"urate"' in client.post("/v1/predict", json={"rows": [{"fever": 1}]}).json()["answers"][0]["error"]
    for body in ("{", "[]", '{"rows": []}', '{"rows": [{"fever": {}}]}'):
        assert client.post("/v1/predict", data=body).status_code == 422


@pytest.mark.slow
def test_clients_at_once_get_their_own_answers(table):
    client, predictor = table
    new = ward(16, seed=2, noise=2)

    def ask(row):
        with Client(client.address) as own:
            return own.post("/v1/predict", json={"rows": [row]}).json()["answers"][0]["probability"]

    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(ask, new.to_dict("records")))
    assert np.allclose(found, predictor.predict_proba(new).max(1), atol=1e-4)


def test_a_number_comes_with_its_interval():
    frame = ward(30).drop(columns="label")
    predictor = mm.adapt(mm.Cohort.read(frame, label="urate", label_type="number"))
    with served(predictor) as client:
        (answer,) = client.post("/v1/predict", json={"rows": frame[:1].to_dict("records")}).json()["answers"]
    assert [answer["low"], answer["high"]] == pytest.approx(predictor.predict_interval(frame[:1])[0])


def test_bare_arrays_cannot_be_served():
    with pytest.raises(mm.InputError, match="bare arrays"), served(mm.adapt(blobs())):
        pass


def test_answers_are_not_held_back_for_acknowledgements():
    with listening("127.0.0.1", 0) as bound:
        assert bound.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def answers_to(client, rows, **query):
    return client.post("/v1/predict", json={"rows": rows}, params=query).json()["answers"]


def test_a_row_is_read_as_it_is_alone(table):
    client, _ = table
    row = {"fever": "37.250", "urate": 5, "height": 170, "sex": "f"}
    (alone,) = answers_to(client, [row])
    beside, comma, empty = answers_to(client, [row, row | {"fever": "37,25"}, dict.fromkeys(row, "")])
    assert beside == alone and comma == alone | {"input": "row 2"} and "nothing to go on" in empty["error"]
    rows = ward(5).assign(urate=None).to_dict("records")
    assert "urate" in client.post("/v1/predict", json={"rows": rows}).json()["notes"][0]


@pytest.mark.slow
def test_rows_in_other_units_are_refused_as_a_whole():
    predictor = mm.adapt(mm.Cohort.read(ward(9, seed=3)), mm.train(mm.Cohort.read(ward(90)), steps=0))
    new = ward(10, seed=1).assign(urate=lambda rows: rows.urate * np.resize([59.5, 59.5, 1], 10))
    with pytest.raises(mm.InputError, match="urate"):
        predictor.predict(new)
    with served(predictor) as client:
        *rows, bad = answers_to(client, [*new.to_dict("records"), dict(new.iloc[2]) | {"fever": "high", "height": 1}])
        sheet = upload(client, ("new.csv", new.to_csv(index=False))).json()["answers"]
        (alone,) = answers_to(client, new[:1].to_dict("records"))
    assert len(rows) == 10 and all("urate" in each["error"] for each in rows + sheet) and "high" in bad["error"]
    assert alone["unusual"] and "urate" in alone["doubt"]


def test_limits_hold_for_the_whole_request(table):
    client, _ = table
    assert "1,000" in upload(client, *[("a.csv", ward(501).to_csv(index=False))] * 2).json()["detail"]
    assert "20" in upload(client, *[("a.csv", ward(11).to_csv(index=False))] * 2, explain=True).json()["detail"]
    with zipfile.ZipFile(book := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(17_000_000))
    assert "unpacked" in upload(client, ("a.xlsx", book.getvalue())).json()["detail"]


def test_options_that_cannot_apply_are_refused(table):
    client, _ = table
    rows = ward(2).to_dict("records")
    for query in ({"together": True}, {"threshold": 0.3}):
        assert client.post("/v1/predict", json={"rows": rows}, params=query).status_code == 422


def start_request(client, length):
    connection = socket.create_connection(("127.0.0.1", int(client.address.rpartition(":")[2])))
    head = (
        f"POST /v1/predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n{{"
    )
    connection.sendall(head.encode())
    return connection


def test_long_json_is_refused_unread_and_a_broken_upload_is_not_logged(table, capfd):
    with served(table[1], most_megabytes=200) as client:
        with start_request(client, 17_000_000) as connection:
            assert b" 413 " in connection.recv(100)
        with start_request(client, 1000):
            client.get("/v1/model")  # By now the first request waits for its body.
        client.get("/v1/model")
    assert not capfd.readouterr().err


def test_explanations_do_not_hold_up_answers(table, monkeypatch):
    (client, predictor), rows = table, ward(1).to_dict("records")
    started, answered, explain = threading.Event(), threading.Event(), type(table[1]).explain

    def slow(*arguments):
        started.set()
        assert answered.wait(30)
        return explain(*arguments)

    def ask(_):
        with Client(client.address) as own:
            return answers_to(own, rows, explain=True)[0]

    monkeypatch.setattr(type(predictor), "explain", slow)
    with ThreadPoolExecutor(3) as threads:
        waiting = threads.map(ask, range(3))
        assert started.wait(30) and "prediction" in answers_to(client, rows)[0]
        answered.set()
        assert all(each["explanation"]["parts"] for each in waiting)


def test_a_long_name_keeps_a_header_with_its_data(tmp_path):
    recordings = np.stack([waves(label, seed) for seed, label in enumerate(["slow", "fast"] * 2)])
    about = {"kind": "signal", "rate": 100, "leads": ["I", "II"], "units": "mV"}
    short, name = write_wfdb(tmp_path / "short.hea", waves("fast", 9)), "holter_" * 20
    files = [(f"{name}.hea", short.read_text().replace("short.dat", f"{name}.dat"))]
    files += [(f"{name}.dat", short.with_suffix(".dat").read_bytes())]
    with served(mm.adapt(mm.Cohort.from_arrays(recordings, ["slow", "fast"] * 2, **about))) as client:
        (answer,) = upload(client, *files, together=True).json()["answers"]
    assert answer["prediction"] == "fast"


@pytest.mark.slow
def test_a_gene_panel_narrows_the_ranking(tmp_path):
    row = {"terms": "Sign 0|Sign 6"}
    with served(diseases(tmp_path), genes=tmp_path / "genes_to_disease.txt") as client:
        own, free = answers_to(client, [row | {"genes": "G7, G2"}, row], top=3)
        (asked,) = answers_to(client, [row], among=["G7", "G2"])
    assert [line["label"] for line in own["ranking"]] == ["Disease 2", "Disease 7"] and len(free["ranking"]) == 3
    assert asked["ranking"] == own["ranking"]
