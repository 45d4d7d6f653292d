"""One of MedIMeta's data sets, from its unpacked folder. The layout is that of the authors' own loader and scripts."""

from dataclasses import replace

import numpy as np

from tasksets.catalog.entry import Entry, own_folder
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.options import Options
from tasksets.common.text import read_text
from tasksets.inputs.schema import claimed
from tasksets.labels.findings import label_of
from tasksets.sheets.sheet import read_sheet

_CONTENTS = "one data set's info.yaml, annotations.csv, images and task_labels, from https://zenodo.org/records/7884735"
_MOST_BYTES = 1_000_000


def _read(options: Options) -> Cohort:
    """`label=` names one of the data set's tasks; by default its first."""
    import yaml

    folder = own_folder("medimeta", options, _CONTENTS)
    if not (folder / "info.yaml").is_file():
        raise InputError(f'"{folder}" has no info.yaml. It needs {_CONTENTS}.')
    sheet = read_sheet(folder / "annotations.csv", options)
    try:
        info = yaml.safe_load(read_text(folder / "info.yaml", _MOST_BYTES))
        tasks = {task["task_name"]: task["labels"] for task in info["tasks"]}
        if (task := options.label or next(iter(tasks))) not in tasks:
            raise unknown("task of this data set", task, tasks)
        names, codes = tasks[task], np.load(folder / "task_labels" / f"{task}.npy")
        # A picture's number is its index among the labels. A task of several findings has a column for each.
        codes = codes[sheet.text("filepath").str.extract(r"(\d+)\.tiff$", expand=False).astype(int)]
        has_findings = codes.ndim == 2
        labels = [
            label_of(str(names[at]) for at in np.flatnonzero(each)) if has_findings else names[each] for each in codes
        ]
    except InputError:
        raise
    except (yaml.YAMLError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f'"{folder}" is not laid out as MedIMeta is: {error!r}. It needs {_CONTENTS}.') from error
    sheet.cells[task] = list(map(str, labels))
    options = replace(options, label=task, path="filepath", label_type="multilabel" if has_findings else "class")
    return Cohort.from_draft(claimed(sheet, options), options)


ENTRY = Entry(
    "medimeta",
    "any of 19 picture sets with 54 tasks; label= names the task",
    "by data set",
    "Woerner, Jaques and Baumgartner, A comprehensive and easy-to-use multi-domain multi-task medical imaging "
    "meta-dataset (MedIMeta), arXiv:2404.16000 (2024). Each set's info.yaml gives its licence and its source.",
    _read,
    downloads=False,
)
