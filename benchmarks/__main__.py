"""List the benchmarks, or run them: `python -m benchmarks [NAME | all] [DATA] [SET ...] [--write]`."""

import argparse
import ast
import subprocess
import sys
from pathlib import Path

from benchmarks.manual import renew, tables_in

FOLDER = Path(__file__).parent
HELPERS = {"__main__", "common", "manual", "processes"}
SYNTHETIC = {
    "growth",
    "intervals",
    "many_classes",
    "recompute",
    "serving",
    "speed",
    "wide_tables",
}  # They take no DATA.
SCRIPTS = {file.stem: file for file in sorted(FOLDER.glob("*.py")) if file.stem not in HELPERS}


def print_list():
    for name, file in SCRIPTS.items():
        summary = ast.get_docstring(ast.parse(file.read_text("utf-8"))).splitlines()[0]
        print(f"{name + ' DATA' * (name not in SYNTHETIC):22}{summary}")
    print("\nDATA is the folder of data sets that docs/benchmarks.md describes.")


def run(name, arguments, write):
    """Run a script in a process of its own, so that none warms or slows another. Returns whether it succeeded."""
    lines = []
    with subprocess.Popen(
        [sys.executable, "-u", SCRIPTS[name], *arguments], stdout=subprocess.PIPE, text=True
    ) as script:
        for line in script.stdout:
            print(line, end="", flush=True)
            lines.append(line.rstrip())
    if write and not script.returncode:
        for table in tables_in(lines):
            page = renew(sorted(FOLDER.parent.glob("docs/*.md")), table)
            print(
                f"Renewed in {page.name}:" if page else "No single table of the manual has this header:", table.header
            )
    return not script.returncode


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="With no name, list the benchmarks.")
    parser.add_argument("name", nargs="?", choices=[*SCRIPTS, "all"], metavar="NAME", help='a benchmark, or "all"')
    parser.add_argument("arguments", nargs="*", help="the folder of data sets, and for one benchmark the sets to run")
    parser.add_argument("--write", action="store_true", help="put the results into the manual's tables")
    given, options = parser.parse_known_args()
    if not given.name:
        return print_list()
    if given.name != "all":
        sys.exit(not run(given.name, [*given.arguments, *options], given.write))
    if len(given.arguments) != 1 or options:
        parser.error('"all" takes the folder of data sets, and nothing else')
    failed = []
    for name in SCRIPTS:
        print(f"\n## {name}\n", flush=True)
        if not run(name, [] if name in SYNTHETIC else given.arguments, given.write):
            failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
