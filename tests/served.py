"""A server that a test starts for itself on 127.0.0.1, and synthetic rows to serve."""

from contextlib import contextmanager
from threading import Thread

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
