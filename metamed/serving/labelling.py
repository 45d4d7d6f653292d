"""Several readers labelling one pool on the page."""

import difflib
import json
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd
from cachetools import TTLCache

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import ClassPredictor
from metamed.adaptation.spelling import spelled_as
from metamed.adaptation.suggest import suggest
from metamed.serving.label_sheet import LabelSheet
from metamed.serving.uploads import schema_of
from metamed.serving.viewer import Viewer
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.labels.names import without_placeholders
from tasksets.reading.labelling_sheets import ID, LabellingSheets

_CANDIDATES, _WATCHED = 1000, 100  # How many cases are compared at a time, and followed for progress.
_QUEUE, _FOLDS = 6, 4
_CASES_KEPT = 3  # Decoded, so that scrolling reads no file.
_MOST_READERS, _SECONDS_RESERVED = 1000, 1800  # A reader who vanishes holds a case for so long.


class UnconfirmedError(InputError):
    """A change that its reader must confirm first. Its attributes are what the page needs to ask."""

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        vars(self).update(details)


class Labelling:
    """A pool of unlabelled cases, the sheet of the labels given so far, and the predictor that follows from them.

    Attributes:
        first: The predictor before any of the sheet's labels.
        classes: Those that can be given. The list only grows, so that each keeps its key on the page.
        viewer: Gives the `Viewer` of the case with a name.
    """

    def __init__(self, predictor: Predictor, pool: Cohort, sheet: Path) -> None:
        if not isinstance(predictor, ClassPredictor):
            raise InputError("The page labels cases with one class each. For other labels, use metamed suggest.")
        predictor.update(pool.take([]))  # Refuse now one that lacks its examples.
        schema, encoder = schema_of(predictor), predictor.scorer.encoder
        sheets = LabellingSheets(pool.without_labels(), schema)
        self.first, self.pool, self.classes = predictor, sheets.pool, list(predictor.classes)
        lines = sheets.frame(np.arange(len(pool)))  # Indexed by the pool's rows, less those of copies.
        self.columns, self._lines = list(lines), lines.set_index(ID)
        self._rows = pd.Series(lines.index, lines[ID]).sample(frac=1, random_state=0)
        self._titles = _titles(self.pool)
        self.sheet = LabelSheet(sheet, self._lines, [name for name, kind in schema.fields.items() if kind == "number"])
        self.viewer = lru_cache(_CASES_KEPT)(lambda name: Viewer(encoder, self._sample(name)))
        self._reserving, self._learning = RLock(), RLock()
        self._reserved: TTLCache[str, str] = TTLCache(_MOST_READERS, _SECONDS_RESERVED)  # Each reader's case.
        self._queue: list[str] = []
        self._skipped: dict[str, None] = {}
        self._examples: set[str] = set()  # Cases that the first predictor has learned already.
        self._learned: tuple[dict[str, str], Predictor] = {}, predictor
        self._read_labels()
        encoder.preload(self.pool.take(self._rows.iloc[:_CANDIDATES]))
        self._watched = self.pool.take(self._rows.iloc[:_WATCHED])
        self._clear_at_first = self._clear(predictor)

    @property
    def predictor(self) -> Predictor:
        """The predictor with the labels so far; or, if they cannot be used, the last one that could be made."""
        if self._labels != self._learned[0]:  # Otherwise a request need not wait for the next cases to be chosen.
            with suppress(InputError):
                self._with(self._labels)
        return self._learned[1]

    def state(self) -> dict[str, Any]:
        """The cases that wait, the labels given, the cases skipped, and how the predictor has changed."""
        problems, progress = [], {}
        with self._learning:
            try:
                progress = self._progress(self._read_labels())
            except InputError as error:
                problems.append(f"The predictor cannot learn from the sheet. {error}")
            self._refill()
        if self.sheet.restored:
            problems.append(
                f"An older copy was saved over the sheet, so {counted(self.sheet.restored, 'label')} had to be put "
                "back. Close the sheet in the spreadsheet program. To remove a label there, empty its cell."
            )
        done = self._skipped | self._labels
        return {
            "queue": self._waiting(),
            "classes": self.classes,
            "labelled": len(self._labels),
            "cases": len(self._rows),
            "done": [{"id": name, "title": self._title(name), "label": label} for name, label in done.items()],
            "sheet": self.sheet.path.name,
            "progress": progress,
            "problem": " ".join(problems) or None,
        }

    def reserve(self, reader: str) -> str | None:
        """The reader's next case, which no other reader is given meanwhile. Null if none is left."""
        self.release(reader)
        while True:
            with self._reserving:
                if waiting := self._waiting():
                    self._reserved[reader] = waiting[0]
                    return waiting[0]
            if not self._refill():
                return None

    def hold(self, reader: str, name: str) -> None:
        """Reserve a case that the reader has opened again."""
        with self._reserving:
            self._reserved[reader] = name

    def release(self, reader: str) -> None:
        """Let others have the reader's case."""
        with self._reserving:
            self._reserved.pop(reader, None)

    def case(self, name: str) -> dict[str, Any]:
        """One case as a reader sees it. `likely` has some classes to offer, in an order that tells nothing."""
        predictor, sample = self._learned[1], self._sample(name)
        # The pool's sheet may have more columns than the model reads.
        roles = {"patient": sample.known("patient")[0], "site": sample.column("site")[0]}
        cells = pd.concat([pd.Series(roles).dropna(), self._lines.loc[name], sample.table.iloc[0].drop(list(roles))])
        cells = cells[~cells.index.duplicated()].filter(regex="^(?!(label|group|path)$|suggestion )")
        likeliest = predictor.scores(sample)[0].argsort(descending=True)[:9]
        return {
            "id": name,
            "title": self._title(name),
            "label": self._labels.get(name),
            "view": self.viewer(name).layout(),
            "values": json.loads(cells.to_json(date_format="iso")),
            "classes": self.classes,
            "likely": [predictor.classes[at] for at in sorted(likeliest)],
        }

    def label(self, name: str, label: str | None, replaces: str | None = None, new_class: bool = False) -> str | None:
        """Put a case's label on the disk, and return it as the predictor spells it. None takes the label back.

        Args:
            replaces: The label that the reader takes the case to have. Any other is not replaced.
            new_class: Whether the reader has confirmed that the label is none of the `classes`.
        """
        title = self._title(name)
        with self.sheet.changing:
            present = self._read_labels().get(name)
            label = label and self._checked(label, new_class)
            if present not in (replaces, label):
                given = f'the label "{present}"' if present else "no label"
                raise UnconfirmedError(f"{title} now has {given}, from another reader.", label=present)
            self.sheet.put(name, label, label not in self.first.classes)
            self._read_labels()
        self._skipped.pop(name, None)
        return label

    def skip(self, name: str) -> None:
        """Do not ask about a case again until the server is restarted."""
        self._row(name)
        self._skipped[name] = None

    def _checked(self, label: str, new_class: bool) -> str:
        (label,) = spelled_as([" ".join(label.split())], self.classes, {})
        if label in self.classes:
            return label
        if without_placeholders(pd.Series([label]), []).isna().all():
            raise InputError(f'"{label}" counts as no label. If you cannot tell, skip the case.')
        if not new_class:
            classes = {each.casefold(): each for each in self.classes}
            similar = [classes[each] for each in difflib.get_close_matches(label.casefold(), classes)]
            raise UnconfirmedError(f'"{label}" is not one of the classes.', similar=similar)
        return label

    def _read_labels(self) -> dict[str, str]:
        with self.sheet.changing:
            written = self.sheet.labels()
            self._labels = dict(zip(written, spelled_as(written.values(), self.classes, {}), strict=True))
            self.classes = list(dict.fromkeys([*self.classes, *self._labels.values()]))
            return self._labels

    def _row(self, name: str) -> int:
        if name not in self._rows:
            raise InputError("The pool has no such case. Reload the page.")
        return self._rows[name]

    def _sample(self, name: str) -> Cohort:
        return self.pool.take([self._row(name)])

    def _title(self, name: str) -> str:
        return self._titles[self._row(name)]

    def _updated(self, labels: dict[str, str]) -> Predictor:
        """The first predictor, after learning these labels."""
        if not labels:
            return self.first
        cases = self.pool.take(self._rows[list(labels)]).with_labels(list(labels.values()))
        return self.first.update(cases, new_classes=cases.classes)

    def _with(self, labels: dict[str, str]) -> Predictor:
        """Like `_updated`, but the latest result is kept."""
        with self._learning:
            if labels != self._learned[0]:
                self._learned = labels, self._updated(labels)
            return self._learned[1]

    def _clear(self, predictor: Predictor) -> float:
        """The proportion of the watched cases for which it rules out all classes but one."""
        return fmean(len(kept) == 1 for kept in predictor.predict_set(self._watched))

    def _progress(self, labels: dict[str, str]) -> dict[str, list[float]]:
        """Each proportion at first and now. No case is tested on a predictor that had its patient's labels."""
        progress = {"clear": [self._clear_at_first, self._clear(self._with(labels))]}
        if labels:
            cases, truth = self.pool.take(self._rows[list(labels)]), pd.Series(labels)
            folds, now = pd.factorize(cases.column("patient"))[0] % _FOLDS, truth.copy()
            for fold in set(folds):
                held = folds == fold
                now[held] = self._updated(truth[~held].to_dict()).predict(cases.take(held))
            progress["right"] = [truth.eq(each).mean() for each in (self.first.predict(cases), now)]
        return progress

    def _waiting(self) -> list[str]:
        with self._reserving:
            taken = {*self._labels, *self._skipped, *self._reserved.values()}
        return [name for name in self._queue if name not in taken]

    def _refill(self) -> bool:
        """Choose more cases if few are waiting, and return whether any is."""
        with self._learning:
            while len(self._waiting()) <= _QUEUE // 3:
                done = list(dict.fromkeys([*self._labels, *self._queue]))
                if not len(free := self._rows.drop([*done, *self._skipped, *self._examples]).iloc[:_CANDIDATES]):
                    break
                if (learned := self.first.has_example(self.pool.take(free))).any():
                    self._examples.update(free.index[learned])
                    continue
                cases = self.pool.take([*free, *self._rows[done]]).with_column("label", [None] * len(free) + done)
                self._queue += free.index[suggest(cases, self._learned[1], count=_QUEUE)].tolist()
        return bool(self._waiting())


def _titles(pool: Cohort) -> list[str]:
    """What the page calls each case: its file within the pool's folder, or else its row and any patient."""
    if pool.has_column("path"):
        paths = pool.column("path")
        folder = os.path.commonpath([Path(path).parent for path in paths])
        return [os.path.relpath(path, folder) for path in paths]
    rows = "Row " + pd.Series(range(1, len(pool) + 1)).astype("str")
    return (rows + (" (" + pool.known("patient") + ")").fillna("")).tolist()
