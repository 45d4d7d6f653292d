"""A predictor's answers to one request, as JSON."""

import base64
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field
from scipy.ndimage import morphological_gradient

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.analysis.heat_maps import overlaid
from metamed.analysis.segmentation.outlines import as_frames
from metamed.backbones.cache import FEATURES
from metamed.encoders.pictures.base import PictureEncoder
from metamed.serving.guard import MOST_TEXT_BYTES
from metamed.serving.uploads import MOST_INPUTS, Row, Upload, read_files, read_rows, reworded, schema_of, scratch
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.images import as_address, as_image

Answers = list[dict[str, Any]]
_MOST_EXPLAINED = 20
_OUTLINE_SIZE, _AMBER = (640, 640), (255, 176, 0)


class Asked(BaseModel, extra="forbid"):
    """The query of a request for predictions."""

    coverage: float | None = Field(None, gt=0, lt=1, description="Of the possible classes or an interval; usually 0.9.")
    top: int | None = Field(None, ge=1, le=100, description="Add a ranked differential of this length.")
    among: list[str] = Field([], description="The only classes, or genes, to rank.")
    explain: bool = Field(False, description="Add what speaks for each answer. It takes longer.")
    together: bool = Field(False, description="All the files or rows are one input, such as a series or a bag.")
    dicom_seg: bool = Field(False, description="Give the mask of a DICOM series as DICOM SEG.")
    only: int | None = Field(None, ge=0, description="Of a sheet's answers, give just the one with this index.")


class _LimitError(InputError):
    """The request as a whole is too large, so none of its inputs is answered."""


class Reply:
    """The answers to one request. A bad file or row gets an `error` of its own, and the others are answered.

    Args:
        genes: HPO's table of genes, if the server has one.
        rows: The inputs; or, beside `files`, the one row of fields that go with each.

    Attributes:
        notes: How the inputs were read, in sentences.
    """

    def __init__(
        self, predictor: Predictor, asked: Asked, genes: Path | None, files: list[Upload], rows: list[Row]
    ) -> None:
        self._predictor, self._asked, self._genes = predictor, asked, genes
        self.answers: Answers = []
        self.notes: list[str] = []
        schema, together = schema_of(predictor), asked.together
        if rows[0] and files and not (schema.takes_files and schema.fields):
            raise InputError("This predictor takes no fields beside a file. Leave out the part called row.")
        if together and not (schema.takes_files or schema.takes_bags):
            raise InputError(f"Each {schema.noun} is an input of its own. Leave out together=true.")
        if schema.takes_bags and not (files or together):
            raise InputError("This predictor takes bags. Send the rows of one, with together=true.")
        self._check_room_for(1 if together else len(files or rows))
        if sum(file.unpacked_size() for file in files) > MOST_TEXT_BYTES:
            raise InputError(f"The workbooks hold over {MOST_TEXT_BYTES / 1e6:g} MB when unpacked. Send fewer rows.")
        if files:
            for case in [files] if together else [[file] for file in files]:
                self.answers += _safely(case[0].name, partial(self._of_files, case, rows[0]))
        else:
            self.answers = self._of_rows({f"row {number}": row for number, row in enumerate(rows, start=1)})

    def _check_room_for(self, count: int) -> None:
        if len(self.answers) + count > (most := _MOST_EXPLAINED if self._asked.explain else MOST_INPUTS):
            raise _LimitError(f"This request may have {most:,} inputs, over all of its files. Send fewer.")

    def _of_files(self, files: list[Upload], row: Row, folder: Path) -> Answers:
        cohort = read_files(self._predictor, files, folder, row, self._asked.together)
        name = files[0].name + f" and {len(files) - 1:,} more" * (len(files) > 1)
        parts = cohort.identifiers()["input"]
        names = [f"{name}, row {part}" if isinstance(part, int) else reworded(part, folder) for part in parts]
        return self._of_cohort(cohort, names if len(names) > 1 else [name], folder)

    def _of_rows(self, rows: dict[str, Row]) -> Answers:
        """The rows that can be read are scored as one batch, so that their units are checked as a sheet's are."""
        predictor, together = self._predictor, self._asked.together

        def answer(some: dict[str, Row], folder: Path) -> Answers:
            return self._of_cohort(read_rows(predictor, list(some.values()), together), list(some), folder)

        def check(row: Row, _: Path) -> Answers:
            predictor.scorer.encoder.prepare(read_rows(predictor, [row], together))
            return []

        found = _safely("row 1", partial(answer, rows))
        if together or self._asked.only is not None or len(found) == len(rows):
            return found
        errors = {name: each for name, row in rows.items() for each in _safely(name, partial(check, row))}
        if errors and (good := {name: row for name, row in rows.items() if name not in errors}):
            found = _safely("row 1", partial(answer, good))
        answers = {each["input"]: each for each in found} | errors
        return [answers.get(name, found[0] | {"input": name}) for name in rows]  # A batch's refusal is each row's.

    def _of_cohort(self, cohort: Cohort, names: list[str], folder: Path) -> Answers:
        predictor, asked = self._predictor, self._asked
        if (only := asked.only) is not None:
            if only >= len(cohort):
                raise InputError(f"only={only} is past the last input, which has the index {len(cohort) - 1}.")
            cohort, names = cohort.take([only]), [names[only]]
        self._check_room_for(len(cohort))
        self.notes += [reworded(note, folder) for note in cohort.reading.notes]
        columns = presentation.Columns(
            coverage=asked.coverage,
            top=asked.top,
            among=asked.among or None,
            genes=self._genes if asked.among or cohort.has_column("genes") else None,  # With no panel, it has no use.
            folder=folder / "answers",
            names=names,
            dicom_seg=asked.dicom_seg,
        )
        answers, patients = [], cohort.known("patient").dropna()
        for row, record in enumerate(presentation.records(predictor, cohort, columns)):
            answer = {"input": names[row]} | _completed(predictor, cohort.take([row]), record, asked.explain, folder)
            if row in patients:
                answer["patient"] = patients[row]
            answers.append(answer)
        return answers


def _safely(name: str, answer: Callable[[Path], Answers]) -> Answers:
    """What `answer` gives in a scratch folder, or else one error for the input `name`. Nothing of it is kept."""
    with scratch() as folder, FEATURES.apart():
        try:
            return answer(folder)
        except _LimitError:
            raise
        except InputError as error:
            cause = reworded(str(error), folder)
        except Exception as error:  # Its message might quote the request, which no log may hold.
            cause = f"It could not be answered ({type(error).__name__})."
            logging.getLogger(__name__).error("An input failed. %s", cause)
    return [{"input": name, "error": cause}]


def _completed(predictor: Predictor, case: Cohort, answer: dict[str, Any], explain: bool, folder: Path) -> Row:
    """One case's record as JSON holds it, with what only the server gives."""
    if case.source.blank(case.rows)[0]:
        return {"error": "It holds nothing to go on. Fill it in."}
    if ranking := answer.get("ranking"):
        answer["ranking"] = [line._asdict() | vars(line) for line in ranking]
    if "possible" in answer:
        answer["ruled_out"] = len(predictor.classes) - len(answer["possible"])
    if "mask" in answer:
        file, outline = Path(answer["prediction"]), _outlined(predictor, case, as_frames(answer.pop("mask")))
        answer |= {"prediction": file.name, "file": base64.b64encode(file.read_bytes()).decode(), "outline": outline}
    if explain:
        try:
            (found,) = predictor.explain(case)
            parts = [{"name": name, "weight": round(weight, 4)} for name, weight in found.strongest().items()]
            pictures = zip(("picture", "heat_map"), map(as_address, overlaid(found) or ()), strict=False)
            answer["explanation"] = dict(pictures, label=found.label, parts=parts)
        except InputError as error:
            answer["explanation"] = {"error": reworded(str(error), folder)}
    return answer


def _outlined(predictor: Predictor, case: Cohort, mask: np.ndarray) -> str:
    """The address of the frame in which a mask `[frames, height, width]` is largest, with each organ's edge on it."""
    window = encoder.window if isinstance(encoder := predictor.scorer.encoder, PictureEncoder) else None
    frames, largest = case.source.as_pictures().frames(case.rows[0], window), np.count_nonzero(mask, (1, 2)).argmax()
    image = ImageOps.contain(as_image(frames[largest]), _OUTLINE_SIZE)
    organs = Image.fromarray(mask[largest].astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    image.paste(_AMBER, mask=Image.fromarray(morphological_gradient(organs, size=3) > 0))
    return as_address(image)
