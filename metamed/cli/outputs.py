"""Refusing an output that would destroy work, and writing one that is about patients."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import metamed as mm
from metamed.core.output import check_writable, replacing_all
from metamed.evaluation.report.latex import MARK
from metamed.storage import kind_of
from tasksets.common.errors import InputError, listed

_OWN_COLUMN = re.compile(
    r"inputs?|instance|x|y|size|start|end|patient|question|prediction|probability|unusual|possible"
    r"|assumed prevalence|low|high|nearest examples|doubt|error|(p|score)\(.*\)|rank \d+.*|(millilitres|pixels) of .+"
)
# How a report starts as CSV, JSON, HTML and LaTeX. A paper that only mentions metamed is someone's work.
_REPORT = re.compile(
    r'learner,seed,shots,|\{\s*"title":.*"figures":|<!doctype html>.*: metamed report</title>|' + re.escape(MARK),
    re.DOTALL,
)


def _start(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(2**16)


def _is_predictions(file: Path) -> bool:
    """A column of someone's own, such as the true labels, makes it their work."""
    header = next(csv.reader(_start(file).splitlines()), [])
    return (header[:1] == ["input"] or header[:2] == ["patient", "inputs"]) and all(map(_OWN_COLUMN.fullmatch, header))


def _is_report(file: Path) -> bool:
    return bool(_REPORT.match(_start(file).lstrip()))


# What is quick to make again, and so may be replaced by another of its sort. A trained model is not among them.
_REPLACEABLE: dict[str, Callable[[Path], bool]] = {
    "predictions": _is_predictions,
    "predictor": lambda file: kind_of(file) == "predictor",
    "report": _is_report,
}


def check_output(out: Path, *inputs: object, replaces: str | None = None) -> None:
    """Refuse a file that cannot be written, that is one of the `inputs`, or that exists and is of another sort.

    Args:
        replaces: The sort of earlier output that may be replaced: "predictions", "predictor" or "report".
    """
    if not check_writable(out).exists():
        return
    if any(Path(str(each)).exists() and out.samefile(str(each)) for each in inputs):
        raise InputError(f"{out} is an input too, and would be lost. Choose another name for the output.")
    if out.stat().st_size and not (replaces and _REPLACEABLE[replaces](out)):
        what = f"a {kind}" if (kind := kind_of(out)) else "something else than this command writes"
        raise InputError(f"{out} holds {what}, which would be lost. Choose another name, or delete it first.")


def check_same_task(out: Path, new: mm.Predictor, examples: mm.Cohort) -> None:
    """Refuse to replace a predictor, unless the new one is a later version of it.

    That has the same label, inputs and classes, or more classes, and some of its `examples` were the old one's too.
    """
    if kind_of(out) != "predictor":
        return
    old = mm.load(out, mm.Predictor, device="cpu")
    same_task = (old.label_type, old.label_name) == (new.label_type, new.label_name)
    schemas = (each.learner.encoder.schema for each in (old, new))
    same_inputs = len({schema and schema.layers[-1].kind for schema in schemas}) == 1  # In bags or not.
    seen = old.fingerprints
    same_cases = seen.shared(examples) or seen.probably_saw(examples) if len(examples) else not len(seen.hashes)
    if not (same_task and same_inputs and same_cases and set(old.classes) <= set(new.classes)):
        raise InputError(
            f"{out} holds a predictor of another task or of other cases ({listed(old.classes, 3)}), which would be "
            "lost. Choose another name, or delete it first."
        )


@contextmanager
def about_patients(out: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `out`. A new file is its owner's alone, as its source may be."""
    with replacing_all([out], private=[] if out.exists() else [out]) as (scratch,):
        yield scratch
