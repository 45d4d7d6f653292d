from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Device, Plugins, Reading


@app.command()
@options.reads_data
def serve(
    file: Annotated[Path, Argument(help="A predictor's file. It is never changed.")],
    *,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    host: Annotated[
        str, Option(help="The address to listen on. Beyond this machine, use a proxy with TLS.")
    ] = "127.0.0.1",
    pool: Annotated[str | None, Option(help="Unlabelled cases to label on the page: a folder or a sheet.")] = None,
    labels: Annotated[Path | None, Option(help="The CSV file for those labels. Default: named after FILE.")] = None,
    megabytes: Annotated[
        float | None, Option(min=0.001, help="The most that one request may hold. Default: 200, or for sheets 16.")
    ] = None,
    genes: options.Genes = None,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Answer over HTTP, with a page for clinicians. The token is METAMED_TOKEN, or else a new one."""
    from metamed.cli import arguments, serving

    if not pool:
        options.refuse("applies to a pool", "Give --pool too", labels=labels, **reading)
    with serving.listening(host, port) as socket:
        arguments.run_plugins(plugins)
        predictor, cases = arguments.predictor(file, device), None
        if pool:
            cases = predictor.read(pool, **reading)
            arguments.tell(*cases.reading.notes)
        serving.serve(predictor, file, socket, cases, labels, most_megabytes=megabytes, genes=genes)
