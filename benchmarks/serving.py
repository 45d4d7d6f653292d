"""The server on synthetic data: what it adds to a prediction, and eight clients sending 2,000 requests. Linux alone."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import requests
from common import print_header, print_row

import metamed as mm

REQUESTS, CLIENTS, TIMED = 2000, 8, 200


def pictures(folder):
    cohort = mm.synthetic_lesions(folder, patients=90)
    learner = mm.train(cohort.take(np.arange(200)), encoder=mm.Conv4(width=32), steps=0, validate=False)
    paths = cohort.source.locations
    return mm.adapt(cohort.take(np.arange(200)), learner), paths, lambda path: {"files": {"file": path.read_bytes()}}


def rows(_):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(REQUESTS, 20))).add_prefix("x")
    predictor = mm.adapt(mm.Cohort.read(frame[:100].assign(label=np.where(frame[:100].sum(axis=1) > 0, "ill", "well"))))
    return predictor, frame.to_dict("records"), lambda row: {"json": {"rows": [row]}}


def usage(process):
    """Its processor milliseconds, and its megabytes in memory."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    milliseconds = 1000 * (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return np.array([milliseconds, int(fields[23]) * os.sysconf("SC_PAGE_SIZE") / 1e6])


def measure(make, folder):
    predictor, inputs, body = make(folder)
    predictor.save(file := folder / "predictor.safetensors")
    start = time.process_time()
    for each in inputs[:TIMED]:
        predictor.predict([each])
    alone = 1000 * (time.process_time() - start) / TIMED
    command = [sys.executable, "-m", "metamed", "serve", file, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, token = next(line for line in server.stdout if "http" in line).strip().split("/#token=")

            def client(some):
                with requests.Session() as session:
                    session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
                    replies = (session.post(f"{address}/v1/predict", **body(each)).json() for each in some)
                    return [reply["answers"][0]["prediction"] for reply in replies]

            client(inputs[:10])
            before = usage(server)
            client(inputs[:TIMED])
            served, memory, found = (usage(server) - before)[0] / TIMED, [], []
            shares = [inputs[start : start + 50] for start in range(0, REQUESTS, 50)]
            with ThreadPoolExecutor(CLIENTS) as threads:
                for answers in threads.map(client, shares):
                    found += answers
                    memory.append(usage(server)[1])
        finally:
            server.terminate()
    right = np.sum(np.array(found) == predictor.predict(inputs[:REQUESTS]))
    return alone, served, f"{right:,}", f"{memory[CLIENTS - 1]:.0f}, {memory[-1]:.0f}"


if __name__ == "__main__":
    print_header("Input", "predict, ms", "Served, ms", "Same answers", "MB after 400 and 2,000 requests")
    for name, make in {"A picture, Conv-4": pictures, "A row of 20 columns": rows}.items():
        with tempfile.TemporaryDirectory() as folder:
            print_row(name, *measure(make, Path(folder)))
