"""Starting the server, and saying where it is."""

import os
import re
import secrets
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from metamed.adaptation.predictor import Predictor
from metamed.cli.description import summary_of
from metamed.cli.labelling import next_command
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def listening(host: str, port: int) -> socket.socket:
    """A bound socket. What would keep the server from starting is refused here, before any long work."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise InputError('The server is an extra. Install it with: pip install "metamed[serve]"')
    if not re.fullmatch(r"[\w.~+/=-]*", os.environ.get("METAMED_TOKEN", ""), re.ASCII):
        raise InputError("METAMED_TOKEN may hold letters, digits and . _ ~ + / = - alone. Choose another.")
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Port {port} of {host} cannot be used: {error}. Choose another --port.") from error
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an acknowledgement.
    return bound


def serve(
    predictor: Predictor,
    file: Path,
    bound: socket.socket,
    pool: Cohort | None = None,
    labels: Path | None = None,
    **options: Any,
) -> None:
    """Serve until interrupted. `file` is where the predictor is saved, and `options` go to `create_app`."""
    from metamed.serving.app import create_app, server_for
    from metamed.serving.labelling import Labelling

    token = os.environ.get("METAMED_TOKEN") or secrets.token_urlsafe(24)
    labels = labels or file.with_name(f"{file.stem}-labels.csv")
    labelling = Labelling(predictor, pool, labels) if pool else None
    app = create_app(predictor, token, summary_of(file), labelling, **options)
    host, port = bound.getsockname()[:2]
    if labelling:
        print(f"Labels go to {labels}.")
        if not predictor.scorer.encoder.keeps_inputs:
            reading = labelling.pool.source.sheet_options(labelling.columns)
            print(f"To keep what they teach: {next_command(['update', file, labels], reading, file)}")
    if host not in ("127.0.0.1", "::1"):
        print("Other machines can reach it, and nothing is encrypted. Put a proxy with TLS in front of it.")
    print("Open this link, which is also the key to it. Ctrl+C stops the server.")
    print(f"  http://{f'[{host}]' if ':' in host else host}:{port}/#token={quote(token, safe='')}", flush=True)
    with suppress(KeyboardInterrupt):
        server_for(app).run([bound])
    if labelling:
        labelling.sheet.close()
