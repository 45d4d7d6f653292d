"""What a predictor of bags or of questions is asked about. `read` reads the pictures or rows within them."""

import os
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.text import as_strings
from tasksets.inputs.base import Source
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.nested.questions import Questions, asked
from tasksets.inputs.table import TableRows
from tasksets.inputs.terms import Terms
from tasksets.reading.bags import in_bags
from tasksets.reading.inputs import read_inputs
from tasksets.sheets.columns import matching
from tasksets.sheets.sheet import is_sheet

Read = Callable[[Any], Cohort]


def read_bags(x: Any, column: str, read: Read) -> Cohort:
    """From sheets with the `column`, or from a list whose items are each a bag: a folder, paths or an array."""
    items, parts = list(x) if isinstance(x, list | tuple) else [x], []
    for number, item in enumerate(items, start=1):
        instances, is_path = read(item), isinstance(item, str | os.PathLike)
        if found := matching(column, instances.table.columns):
            names = as_strings(instances.column(found))
        elif isinstance(item, pd.DataFrame) or (is_path and not Path(item).is_dir()):
            what = f'a column "{column}"' if not is_path or is_sheet(Path(item)) else "a folder or a list for each"
            raise InputError(f"This model takes bags, and input {number} does not say what they are. Give {what}.")
        else:
            names = pd.Series([str(item) if is_path else str(number)] * len(instances))
        parts.append(in_bags(instances.with_column("bag", names), column))
    if not parts:
        raise InputError("There are no inputs. Give at least one.")
    return reduce(Cohort.followed_by, parts)


def read_questions(x: Any, column: str | None, read: Read) -> Cohort:
    """From sheets of paths and questions, or from a list of `(picture, question)` pairs."""
    if isinstance(x, list) and x and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in x):
        pictures, questions = read([picture for picture, _ in x]), pd.Series([question for _, question in x])
    elif found := matching(column or "question", (pictures := read(x)).table.columns):
        questions = pictures.column(found)
    else:
        raise InputError(
            'This model needs a question with each picture. Give pairs, or a sheet with a column "question".'
        )
    return Cohort(pictures.table, asked(pictures.source, as_strings(questions), "The input"), pictures.reading)


def read_inputs_like(examples: Cohort, x: Any, **options: Any) -> Cohort:
    """Unlabelled inputs of the same kind as the examples, and in the same columns."""
    return _like(examples.source, x, **options)


def _like(source: Source, x: Any, bag: str | None = None, question: str | None = None, **options: Any) -> Cohort:
    if isinstance(source, Bags):
        return read_bags(x, bag or source.column, partial(_like, source.instances, **options))
    if isinstance(source, Questions):
        return read_questions(x, question, partial(_like, source.pictures, **options))
    columns = source.columns if isinstance(source, TableRows) else None
    return read_inputs(
        x,
        kind=source.kind,
        columns=columns,
        terms_column=source.column if isinstance(source, Terms) else None,
        **options,
    )
