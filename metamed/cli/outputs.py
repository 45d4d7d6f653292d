"""Refusing an output that would destroy work."""

import csv
import re
from pathlib import Path

import metamed as mm
from metamed.core.output import check_writable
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


def _content_of(file: Path) -> str:
    """What a file holds, in words. A column of someone's own, such as the true labels, makes a sheet their work."""
    if kind := kind_of(file):
        return f"a {kind}"
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        start = text.read(2**16)
    if _REPORT.match(start.lstrip()):
        return "a report"
    header = next(csv.reader(start.splitlines()), [])
    if (header[:1] == ["input"] or header[:2] == ["patient", "inputs"]) and all(map(_OWN_COLUMN.fullmatch, header)):
        return "predictions"
    return "something else than this command writes"


def check_output(out: Path, *inputs: object, replaces: str | None = None) -> None:
    """Refuse a file that cannot be written, that is one of the `inputs`, or that exists and is of another sort.

    Args:
        replaces: The sort of earlier output that may be replaced: "predictions", "a predictor" or "a report".
            Those are quick to make again, which a trained model is not.
    """
    if not check_writable(out).exists():
        return
    if any(Path(str(each)).exists() and out.samefile(str(each)) for each in inputs):
        raise InputError(f"{out} is an input too, and would be lost. Choose another name for the output.")
    if out.stat().st_size and (sort := _content_of(out)) != replaces:
        raise InputError(f"{out} holds {sort}, which would be lost. Choose another name, or delete it first.")


def check_same_task(out: Path, new: mm.Predictor, examples: mm.Cohort) -> None:
    """Refuse to replace a predictor, unless the new one is a later version of it.

    That has the same label, inputs and classes, or more classes, and some of its `examples` were the old one's too.
    """
    if kind_of(out) != "predictor":
        return
    old = mm.load(out, mm.Predictor, device="cpu")
    same_task = (old.label_type, old.label_name) == (new.label_type, new.label_name)
    schemas = old.learner.encoder.schema, new.learner.encoder.schema
    same_inputs = len({schema and schema.layers[-1].kind for schema in schemas}) == 1  # In bags or not.
    seen = old.fingerprints
    same_cases = seen.shared(examples) or seen.probably_saw(examples) if len(examples) else not len(seen.hashes)
    if not (same_task and same_inputs and same_cases and set(old.classes) <= set(new.classes)):
        raise InputError(
            f"{out} holds a predictor of another task or of other cases ({listed(old.classes, 3)}), which would be "
            "lost. Choose another name, or delete it first."
        )
