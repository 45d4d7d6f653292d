"""A predictor's answers, as JSON."""

import base64
import io
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.analysis.heat_maps import overlaid
from metamed.backbones.cache import FEATURES
from metamed.serving import uploads
from metamed.serving.uploads import Row, Upload
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

Answer = dict[str, Any]
_MOST_CLASSES, _MOST_EXPLAINED = 20, 20


@dataclass(frozen=True)
class Asking:
    """One request. Each input is answered as if it had come alone, and a bad one gets an `error` of its own."""

    predictor: Predictor
    coverage: float
    explain: bool
    together: bool

    def answers(self, files: Sequence[Upload], rows: Sequence[Row]) -> list[Answer]:
        if not files:
            return self._of_rows(rows, [f"row {number + 1}" for number in range(len(rows))])
        cases = [files] if self.together else [[file] for file in files]
        self._check_count(len(cases))
        row = rows[0] if rows else {}
        return [each for case in cases for each in self._safely(case[0].name, partial(self._of_files, case, row))]

    def _check_count(self, count: int) -> None:
        if self.explain and count > _MOST_EXPLAINED:
            raise InputError(f"Up to {_MOST_EXPLAINED} inputs are explained at a time. Send fewer.")

    def _of_files(self, files: Sequence[Upload], row: Row, folder: Path) -> list[Answer]:
        path, name = uploads.saved(files, folder), files[0].name
        if (rows := uploads.rows_in(uploads.schema_of(self.predictor), path)) is None:
            name += f" and {len(files) - 1:,} more" * (len(files) > 1)
            return self._of_cohort(uploads.read_files(self.predictor, path, row), [name], folder)
        if self.together or len(rows) == 1:
            return self._of_rows(rows, [name])
        found = self._of_rows(rows, [f"{name}, row {number + 1}" for number in range(len(rows))])
        return [each | {"row": values} for each, values in zip(found, records(pd.DataFrame(rows)), strict=True)]

    def _of_rows(self, rows: Sequence[Row], names: list[str]) -> list[Answer]:
        def answer(folder: Path) -> list[Answer]:
            return self._of_cohort(uploads.read_rows(self.predictor, rows, self.together), names, folder)

        self._check_count(1 if self.together else len(rows))
        found = self._safely(names[0], answer)
        if self.together or len(rows) in (1, len(found)):
            return found
        half = len(rows) // 2  # Rows are quicker together, so the bad ones are found by halving.
        return self._of_rows(rows[:half], names[:half]) + self._of_rows(rows[half:], names[half:])

    def _safely(self, name: str, answer: Callable[[Path], list[Answer]]) -> list[Answer]:
        with uploads.scratch() as folder, FEATURES.apart():
            try:
                return answer(folder)
            except InputError as error:
                return [{"input": name, "error": uploads.reworded(str(error), folder)}]
            except Exception as error:  # Its message might quote the request, which no log may hold.
                logging.getLogger(__name__).error("An input failed with %s.", type(error).__name__)
                return [{"input": name, "error": f"It could not be answered ({type(error).__name__})."}]

    def _of_cohort(self, cohort: Cohort, names: list[str], folder: Path) -> list[Answer]:
        predictor, written = self.predictor, folder / "answers"
        if len(names) != len(cohort):
            own = [uploads.reworded(str(each), folder) for each in cohort.identifiers()["input"]]
            names = names[:1] if len(cohort) == 1 else own
        found = presentation.records(
            predictor, cohort, presentation.Columns(self.coverage, folder=written, names=names)
        )
        found = records(pd.DataFrame(found).drop(columns="mask", errors="ignore"))
        answers = [{"input": name} | each for name, each in zip(names, found, strict=True)]
        for row in np.flatnonzero(cohort.source.blank(cohort.rows)).tolist():
            answers[row] = {"input": names[row], "error": "It holds nothing to go on. Fill it in."}
        for answer in answers if written.exists() else ():  # Such as masks.
            file = Path(answer["prediction"])
            answer |= {"prediction": file.name, "file": base64.b64encode(file.read_bytes()).decode()}
        for row, answer in enumerate(answers):
            if self.explain and "error" not in answer:
                try:
                    answer["explanation"] = _explained(predictor, cohort.take([row]))
                except InputError as error:
                    answer["explanation"] = {"error": uploads.reworded(str(error), folder)}
        return answers


def _explained(predictor: Predictor, sample: Cohort) -> Answer:
    (found,) = predictor.explain(sample)
    parts = [{"name": name, "weight": round(weight, 4)} for name, weight in found.strongest().items()]
    pictures = dict(zip(("picture", "heat_map"), map(as_address, overlaid(found) or ()), strict=False))
    leaders = predictor.rank(sample, 3)[0] if hasattr(predictor, "rank") else []
    signs = [{"label": each.label, "sign": each.look_for} for each in leaders if each.look_for]
    return {"label": found.label, "parts": parts, "look_for": signs} | pictures


def records(frame: pd.DataFrame) -> list[Answer]:
    """With null for what is missing or infinite."""
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def as_address(image: Image.Image) -> str:
    """A `data:` address, which a page shows with no further request."""
    image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
