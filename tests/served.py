"""A server that a test starts for itself on 127.0.0.1, and synthetic rows to serve."""

from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import dicom_files
import numpy as np
import pandas as pd
import requests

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


@contextmanager
def served(predictor, labelling=None, purpose="A test.", **options):
    server = server_for(create_app(predictor, TOKEN, {"Purpose": purpose}, labelling, **options))
    with listening("127.0.0.1", 0) as bound, Client(f"http://127.0.0.1:{bound.getsockname()[1]}") as client:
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

    def create(predictor, token, summary, labelling, *more):
        if labelling:
            labelling.label(labelling.state()["queue"][0], "normal")
        return create_app(predictor, token, summary, labelling, *more)

    monkeypatch.setattr("metamed.serving.app.create_app", create)
    monkeypatch.setattr("metamed.cli.serving.listening", lambda host, _: listening(host, 0))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
