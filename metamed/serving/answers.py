"""A predictor's answers to one request, as JSON."""

import base64
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import MaskPredictor
from metamed.analysis.heat_maps import overlaid
from metamed.analysis.segmentation.outlines import as_frames
from metamed.backbones.cache import FEATURES
from metamed.encoders.pictures.base import PictureEncoder
from metamed.serving import uploads
from metamed.serving.guard import MOST_TEXT_BYTES
from metamed.serving.uploads import MOST_INPUTS, LimitError, Row, Upload
from metamed.serving.viewer import as_address, outlined
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

Answer = dict[str, Any]
_MOST_EXPLAINED = 20


@dataclass
class Asking:
    """One request. A bad file or row gets an `error` of its own, and the others are answered.

    Attributes:
        only: The index of the one answer to give, of a file that holds several inputs.
        notes: How the inputs were read, in sentences.
    """

    predictor: Predictor
    columns: presentation.Columns
    explain: bool
    together: bool
    only: int | None
    notes: list[str] = field(default_factory=list)
    _count: int = 0

    def answers(self, files: Sequence[Upload], rows: Sequence[Row]) -> list[Answer]:
        schema = uploads.schema_of(self.predictor)
        if rows[0] and files and not (schema.takes_files and schema.fields):
            raise InputError("This predictor takes no fields beside a file. Leave out the part called row.")
        if self.together and not (schema.takes_files or schema.takes_bags):
            raise InputError(f"Each {schema.noun} is an input of its own. Leave out together=true.")
        if schema.takes_bags and not (files or self.together):
            raise InputError("This predictor takes bags. Send the rows of one, with together=true.")
        if not files:
            return self._of_rows(rows)
        cases = [files] if self.together else [[file] for file in files]
        self._check_count(len(cases))
        if sum(file.unpacked_size() for file in files) > MOST_TEXT_BYTES:
            raise LimitError(f"The workbooks hold over {MOST_TEXT_BYTES / 1e6:g} MB when unpacked. Send fewer rows.")
        return [each for case in cases for each in self._safely(case[0].name, partial(self._of_files, case, rows[0]))]

    def _check_count(self, count: int) -> None:
        if count > (most := _MOST_EXPLAINED if self.explain else MOST_INPUTS):
            raise LimitError(f"This request may have {most:,} inputs, over all of its files. Send fewer.")

    def _of_files(self, files: Sequence[Upload], row: Row, folder: Path) -> list[Answer]:
        cohort = uploads.read_files(self.predictor, uploads.saved(files, folder), row, self.together)
        name = files[0].name + f" and {len(files) - 1:,} more" * (len(files) > 1)
        parts = cohort.identifiers()["input"]
        names = [f"{name}, row {part}" if isinstance(part, int) else uploads.reworded(part, folder) for part in parts]
        return self._of_cohort(cohort, names if len(names) > 1 else [name], folder)

    def _of_rows(self, rows: Sequence[Row]) -> list[Answer]:
        """The rows that can be read are scored as one batch, so that their units are checked as a sheet's are."""

        def answer(names: list[str], folder: Path) -> list[Answer]:
            return self._of_cohort(
                uploads.read_rows(self.predictor, [named[name] for name in names], self.together), names, folder
            )

        def check(name: str, _: Path) -> list[Answer]:
            self.predictor.scorer.encoder.prepare(uploads.read_rows(self.predictor, [named[name]], False))
            return []

        named = {f"row {number}": row for number, row in enumerate(rows, start=1)}
        self._check_count(1 if self.together else len(rows))
        found = self._safely("row 1", partial(answer, list(named)))
        if self.together or self.only is not None or len(found) == len(rows):
            return found
        errors = {name: each for name in named for each in self._safely(name, partial(check, name))}
        if errors and (good := [name for name in named if name not in errors]):
            self._count, found = 0, self._safely(good[0], partial(answer, good))
        answers = {each["input"]: each for each in found} | errors
        return [answers.get(name, found[0] | {"input": name}) for name in named]  # A batch's refusal is each row's.

    def _safely(self, name: str, answer: Callable[[Path], list[Answer]]) -> list[Answer]:
        with uploads.scratch() as folder, FEATURES.apart():
            try:
                return answer(folder)
            except LimitError:
                raise
            except InputError as error:
                return [{"input": name, "error": uploads.reworded(str(error), folder)}]
            except Exception as error:  # Its message might quote the request, which no log may hold.
                logging.getLogger(__name__).error("An input failed with %s.", type(error).__name__)
                return [{"input": name, "error": f"It could not be answered ({type(error).__name__})."}]

    def _of_cohort(self, cohort: Cohort, names: list[str], folder: Path) -> list[Answer]:
        if self.only is not None:
            if self.only >= len(cohort):
                raise InputError(f"only={self.only} is past the last input, which has the index {len(cohort) - 1}.")
            cohort, names = cohort.take([self.only]), [names[self.only]]
        self._count += len(cohort)
        self._check_count(self._count)
        self.notes += [uploads.reworded(note, folder) for note in cohort.reading.notes]
        columns = self.columns
        if not (columns.among or cohort.has_column("genes")):  # With no panel, the table of genes has no use.
            columns = replace(columns, genes=None)
        if isinstance(self.predictor, MaskPredictor):
            columns = replace(columns, folder=folder / "answers", names=names)
        answers, patients = presentation.records(self.predictor, cohort, columns), cohort.known("patient").dropna()
        for row, answer in enumerate(answers):
            answers[row] = {"input": names[row]} | self._completed(answer, cohort.take([row]), folder)
            if row in patients:
                answers[row]["patient"] = patients[row]
        return answers

    def _completed(self, answer: Answer, sample: Cohort, folder: Path) -> Answer:
        if sample.source.blank(sample.rows)[0]:
            return {"error": "It holds nothing to go on. Fill it in."}
        if "ranking" in answer:
            answer["ranking"] = [line._asdict() | vars(line) for line in answer["ranking"]]
        if "possible" in answer:
            answer["ruled_out"] = len(self.predictor.classes) - len(answer["possible"])
        if "mask" in answer:
            answer |= _of_mask(self.predictor, sample, answer.pop("mask"), Path(answer["prediction"]))
        if self.explain:
            try:
                answer["explanation"] = _explained(self.predictor, sample)
            except InputError as error:
                answer["explanation"] = {"error": uploads.reworded(str(error), folder)}
        return answer


def _of_mask(predictor: Predictor, sample: Cohort, mask: Any, file: Path) -> Answer:
    window = encoder.window if isinstance(encoder := predictor.scorer.encoder, PictureEncoder) else None
    frames = sample.source.as_pictures().frames(sample.rows[0], window)
    content = base64.b64encode(file.read_bytes()).decode()
    return {"prediction": file.name, "file": content, "outline": as_address(outlined(frames, as_frames(mask)))}


def _explained(predictor: Predictor, sample: Cohort) -> Answer:
    (found,) = predictor.explain(sample)
    parts = [{"name": name, "weight": round(weight, 4)} for name, weight in found.strongest().items()]
    pictures = dict(zip(("picture", "heat_map"), map(as_address, overlaid(found) or ()), strict=False))
    return {"label": found.label, "parts": parts} | pictures
