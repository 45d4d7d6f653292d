from typing import Annotated

from typer import Option

from metamed.cli.app import app
from tasksets.common.errors import InputError, counted


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Erase all that was computed from inputs. Downloads stay.")] = False,
) -> None:
    """Where features are cached, and how much room they take."""
    from tasksets.common.cache import DiskCache, cache_folder, size_limit

    try:
        folder = cache_folder()
    except OSError as error:
        raise InputError(f"The cache folder cannot be made: {error}. Set METAMED_CACHE to another.") from error
    print(f"Folder: {folder} (METAMED_CACHE)")
    print(f"Limit: {size_limit() / 1e9:g} GB a file (METAMED_CACHE_GB)")
    # By name, since METAMED_CACHE may be a folder that holds other programs' databases too.
    for each in map(DiskCache, ("features", "identities")):
        if clear:
            each.clear()
            print(f"{each.name}: cleared")
        else:
            print(f"{each.name}: {counted(len(each), 'entry', 'entries')}, {_megabytes(each.file.stat().st_size)}")
    if downloads := [file.stat().st_size for file in folder.glob("datasets/*")]:
        print(f"datasets: {counted(len(downloads), 'download')}, {_megabytes(sum(downloads))}, never cleared")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
