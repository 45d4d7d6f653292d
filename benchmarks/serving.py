"""The server on synthetic data: what it adds to a prediction, and eight clients sending 2,000 requests. Linux alone."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import requests
from common import print_header, print_row

import metamed as mm

REQUESTS, CLIENTS, TIMED = 2000, 8, 200


def pictures(folder):
    cohort = mm.synthetic_lesions(folder, patients=90)
    learner = mm.train(some := cohort.take(np.arange(200)), encoder=mm.Conv4(width=32), steps=0, validate=False)
    return mm.adapt(some, learner), cohort.source.locations


def usage(process):
    """Its processor milliseconds, and its megabytes in memory."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    milliseconds = 1000 * (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return np.array([milliseconds, int(fields[23]) * os.sysconf("SC_PAGE_SIZE") / 1e6])


def measure(folder):
    predictor, inputs = pictures(folder)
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
                    replies = (
                        session.post(f"{address}/v1/predict", files={"file": each.read_bytes()}) for each in some
                    )
                    return [reply.json()["answers"][0]["prediction"] for reply in replies]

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
    print_header("predict, ms", "Served, ms", "Same answers", "MB after 400 and 2,000 requests")
    with tempfile.TemporaryDirectory() as folder:
        print_row(*measure(Path(folder)))
