"""A server that a test starts for itself on 127.0.0.1, and synthetic rows to serve."""

from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import dicom_files
import numpy as np
import pandas as pd
import requests
from starlette.responses import Response

import metamed as mm
from metamed.cli.serving import listening
from metamed.serving.app import create_app, server_for

TOKEN = "for-this-test"


def ward(count, seed=0, classes=("flu", "gout", "well"), noise=1.0):
    """Fever tells the first class, and urate the second. Sex and height tell nothing."""
    rng, label = np.random.default_rng(seed), np.resize(classes, count)
    return pd.DataFrame(
        {
            "patient": [f"p{seed}-{number}" for number in range(count)],
            "label": label,
            "fever": rng.normal(37 + 1.5 * (label == classes[0]), 0.5 * noise).round(2),
            "urate": rng.normal(5 + 3 * (label == classes[1]), noise).round(2),
            "height": rng.normal(170, 9, count).round(),
            "sex": rng.choice(["f", "m"], count),
        }
    )


class Client(requests.Session):
    def __init__(self, address):
        super().__init__()
        self.address, self.trust_env, self.headers["Authorization"] = address, False, f"Bearer {TOKEN}"

    def request(self, method, url, **options):
        return super().request(method, self.address + url, **options | {"timeout": 60})


def diseases(folder, count=30):
    """A predictor of synthetic diseases, each described by three signs of its own and one that all have."""
    names = ["Short stature", *(f"Sign {number}" for number in range(3 * count))]
    ids = [f"HP:{number:07}" for number in range(2, len(names) + 2)]
    terms = (f"[Term]\nid: {term}\nname: {name}\nis_a: HP:0000001\n" for term, name in zip(ids, names, strict=True))
    (folder / "hp.obo").write_text("\n".join(["[Term]\nid: HP:0000001\nname: All\n", *terms]))
    signs = ["|".join([ids[0], *ids[1 + 3 * number : 4 + 3 * number]]) for number in range(count)]
    frame = pd.DataFrame({"label": [f"Disease {number}" for number in range(count)], "terms": signs})
    frame["disease_id"] = [f"OMIM:{number}" for number in range(count)]
    genes = pd.DataFrame({"gene_symbol": [f"G{number}" for number in range(count)], "disease_id": frame.disease_id})
    genes.to_csv(folder / "genes_to_disease.txt", sep="\t", index=False)
    described = mm.Cohort.read(frame, ontology=folder / "hp.obo")
    return mm.adapt(described.take([]), descriptions=described)


def below(prefix, app):
    """A proxy that passes on the paths below a prefix, without it, and knows no others."""

    async def proxy(scope, receive, send):
        if not scope["path"].startswith(f"{prefix}/"):
            return await Response(status_code=404)(scope, receive, send)
        await app(scope | {"path": scope["path"].removeprefix(prefix)}, receive, send)

    return proxy


@contextmanager
def served(predictor, labelling=None, purpose="A test.", prefix="", port=0, **options):
    server = server_for(below(prefix, create_app(predictor, TOKEN, {"Purpose": purpose}, labelling, **options)))
    with listening("127.0.0.1", port) as bound, Client(f"http://127.0.0.1:{bound.getsockname()[1]}{prefix}") as client:
        (thread := Thread(target=server.run, args=([bound],))).start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


def hospital(monkeypatch):
    """The files that the manual's site has, in the current folder; and a server that labels one case and stops."""
    rng, names = np.random.default_rng(0), [f"A{1000 + number}" for number in range(9)]
    for number, name in enumerate(names):
        elements = {"PatientID": f"p{number}", "AccessionNumber": name, "SeriesInstanceUID": f"1.2.{number}"}
        pixels = rng.integers(255, size=(16, 16), dtype="uint8")
        dicom_files.write(Path("pacs" if number < 6 else "unread", f"IM{number}"), pixels, **elements)
    cases = pd.DataFrame({"Accession number": names[:6], "Diagnosis": ["sarcoidosis", "normal"] * 3})
    cases.to_excel("cases.xlsx", index=False)

    def create(predictor, token, summary, labelling, **more):
        if labelling:
            labelling.label(labelling.state()["queue"][0], "normal")
        return create_app(predictor, token, summary, labelling, **more)

    monkeypatch.setattr("metamed.serving.app.create_app", create)
    monkeypatch.setattr("metamed.cli.serving.listening", lambda host, _: listening(host, 0))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
