"""The benchmarks' entry point. The scripts themselves take too long for tests."""

import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = """Before.

| Set | Shots | Accuracy |
|---|---|---|
| skin | 1 | 50 |
| skin | 5 | 60 |
| Blood | 1 | 70 |

After.
"""
SCRIPT = '''print("""| Set | Shots | Accuracy |
|---|---|---|
| skin | 1 | 55 |
| eyes | 1 | 40 |
| Other |
|---|
| x |""")'''


@pytest.fixture
def entry(monkeypatch):
    """The entry point's variables."""
    monkeypatch.syspath_prepend(ROOT)
    return runpy.run_module("benchmarks")["main"].__globals__


def test_every_script_is_listed_with_its_summary(entry, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    entry["main"]()
    listed = {line.split()[0]: line for line in capsys.readouterr().out.split("\n\n")[0].splitlines()}
    scripts = {file.stem: file.read_text("utf-8") for file in ROOT.glob("benchmarks/[a-z]*.py")}
    assert set(listed) == {name for name, source in scripts.items() if '"__main__"' in source}
    for name, line in listed.items():
        assert (" DATA " in line) == ("arguments(__doc__" in scripts[name])
        assert line.endswith(".")


@pytest.mark.parametrize("fails", [False, True])
def test_write_renews_the_rows_of_the_sets_that_ran_unless_the_script_fails(
    entry, monkeypatch, tmp_path, capsys, fails
):
    (page := tmp_path / "docs" / "page.md").parent.mkdir()
    page.write_text(PAGE)
    (script := tmp_path / "trial.py").write_text(SCRIPT + "\nraise SystemExit(1)" * fails)
    entry |= {"FOLDER": tmp_path / "benchmarks", "SCRIPTS": {"trial": script}}
    monkeypatch.setattr(sys, "argv", ["benchmarks", "trial", "--write"])
    with pytest.raises(SystemExit) as stop:
        entry["main"]()
    renewed = PAGE.replace("50 |\n| skin | 5 | 60 |", "55 |").replace("70 |\n", "70 |\n| eyes | 1 | 40 |\n")
    assert (bool(stop.value.code), page.read_text()) == (fails, PAGE if fails else renewed)
    assert fails or "No single table of the manual has this header: | Other |" in capsys.readouterr().out
