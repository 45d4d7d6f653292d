"""Labelling a pool on the page. The sheet is the only record: all else is worked out from it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock, RLock
from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.spelling import spelled_as
from metamed.adaptation.suggest import suggest
from metamed.analysis.heat_maps import drawn
from metamed.core.output import check_writable, csv_text, replacing_all
from metamed.serving.answers import as_address, records
from metamed.serving.uploads import schema_of
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.reading.labelling_sheets import ID, LabellingSheets
from tasksets.sheets.sheet import read_sheet

_CANDIDATES, _WATCHED = 1000, 100  # How many cases are compared at a time, and followed for progress.
_QUEUE, _FOLDS = 6, 4


class Labelling:
    """A pool of unlabelled cases, the sheet of the labels given so far, and the predictor that follows from them.

    The sheet is one that `metamed update` reads. Rows and columns that others add to it are kept.
    """

    def __init__(self, predictor: Predictor, pool: Cohort, sheet: Path) -> None:
        if not hasattr(predictor, "predict_set"):
            raise InputError("The page labels cases with one class each. For other labels, use metamed suggest.")
        if check_writable(sheet).suffix.lower() != ".csv":
            raise InputError(f"The labels go to a CSV file, which {sheet} would not be taken for. End it in .csv.")
        predictor.update(pool.take([]))  # Refuse now one that lacks its examples.
        sheets = LabellingSheets(pool.without_labels(), schema_of(predictor))
        self.first, self.pool, self.sheet = predictor, sheets.pool, sheet
        self._lines = sheets.frame(np.arange(len(pool)))  # Indexed by the pool's rows, less those of copies.
        self.columns = list(self._lines)
        self._rows = pd.Series(self._lines.index, self._lines[ID]).sample(frac=1, random_state=0)
        self._writing, self._learning = Lock(), RLock()
        self._queue: list[str] = []
        self._skipped: set[str] = set()
        self._learned: tuple[dict[str, str], Predictor] = {}, predictor
        self._labels = self._labels_in(self._read())
        predictor.scorer.encoder.preload(self.pool.take(self._rows.iloc[:_CANDIDATES]))
        self._watched = self.pool.take(self._rows.iloc[:_WATCHED])
        self._clear_at_first = self._clear(predictor)

    @property
    def predictor(self) -> Predictor:
        """With the labels so far; or if they cannot be used, as it last was."""
        if self._labels != self._learned[0]:  # Otherwise a request need not wait for the next cases to be chosen.
            with suppress(InputError):
                self._with(self._labels)
        return self._learned[1]

    def state(self) -> dict[str, Any]:
        """What the page shows: the next cases, the labels given, and how the predictor has changed."""
        with self._learning:
            labels, problem, progress = self._labels, None, {}
            try:
                progress = self._progress(self._with(labels), labels)
            except InputError as error:
                problem = f"The labels are saved, but the predictor cannot learn from them. {error}"
            self._refill(predictor := self._learned[1], labels)
        return {
            "queue": self._waiting(),
            "classes": predictor.classes,
            "labelled": len(labels),
            "cases": len(self._rows),
            "sheet": self.sheet.name,
            "progress": progress,
            "problem": problem,
        }

    def case(self, name: str) -> dict[str, Any]:
        """One case as a labeller sees it. `likely` has the classes to offer, in an order that tells nothing."""
        predictor, sample = self._learned[1], self.pool.take([self._row(name)])
        (line,) = records(self._lines.loc[[self._row(name)]].filter(regex="^(?!label$|suggestion )"))
        fields, picture = schema_of(predictor).fields, None
        with suppress(InputError):
            names, _, picture, *_ = predictor.scorer.encoder.occlusion(sample, 2)
            text = " ".join(map(str, line.values())).casefold()
            if list(fields.values()) == ["text"] and picture is None and names and names[0].casefold() not in text:
                line = {"in words": "; ".join(names)} | line  # The sheet has codes alone.
        if "path" in line and "path" not in fields:
            line["file"] = Path(line.pop("path")).name
        likely = predictor.scores(sample)[0].argsort(descending=True)[:9].sort().values.tolist()
        shown = None if picture is None else as_address(drawn(picture))
        return {"id": name, "picture": shown, "values": line, "likely": [predictor.classes[at] for at in likely]}

    def label(self, name: str, label: str) -> str:
        """Put it on the disk, and return it as the predictor spells it."""
        line, classes = self._lines.loc[[self._row(name)]], self._learned[1].classes
        (label,) = spelled_as([" ".join(label.split())], classes, {})
        if label not in classes:
            self._with(self._labels | {name: label})  # A misspelling is refused before it is written.
        self._change(lambda lines: _labelled(lines, line, label))
        return label

    def undo(self) -> str | None:
        """Take back the last label. Its case comes next."""
        if (name := next(reversed(self._labels), None)) is not None:
            self._change(lambda lines: lines.assign(label=lines.label.mask(lines[ID] == name)))
            self._queue = [name, *(each for each in self._queue if each != name)]
        return name

    def skip(self, name: str) -> None:
        """Do not ask about it again until the server is restarted."""
        self._row(name)
        self._skipped.add(name)

    def _row(self, name: str) -> int:
        if name not in self._rows:
            raise InputError("The pool has no such case. Reload the page.")
        return self._rows[name]

    def _read(self) -> pd.DataFrame:
        if not self.sheet.exists() or not self.sheet.stat().st_size:
            return self._lines.iloc[:0]
        lines = read_sheet(self.sheet, Options(), [ID]).cells
        if ID not in lines or "label" not in lines:
            raise InputError(
                f"{self.sheet} holds something else than labels, which would be lost. Choose another name."
            )
        return lines

    def _labels_in(self, lines: pd.DataFrame) -> dict[str, str]:
        return lines[lines[ID].isin(self._rows.index)].set_index(ID).label.dropna().to_dict()

    def _change(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
        with self._writing:
            lines = change(self._read())
            with replacing_all([self.sheet], private=[self.sheet] * (not self.sheet.exists())) as (scratch,):
                scratch.write_text(csv_text(lines), "utf-8-sig")  # Without the mark, Excel garbles accents.
            self._labels = self._labels_in(lines)

    def _cases(self, labels: dict[str, str]) -> Cohort:
        return self.pool.take(self._rows[list(labels)]).with_labels(list(labels.values()))

    def _updated(self, cases: Cohort) -> Predictor:
        return self.first.update(cases, new_classes=self._learned[1].classes) if len(cases) else self.first

    def _with(self, labels: dict[str, str]) -> Predictor:
        with self._learning:
            if labels != self._learned[0]:
                self._learned = labels, self._updated(self._cases(labels)) if labels else self.first
            return self._learned[1]

    def _clear(self, predictor: Predictor) -> float:
        return float(np.mean([len(kept) == 1 for kept in predictor.predict_set(self._watched)]))

    def _progress(self, predictor: Predictor, labels: dict[str, str]) -> dict[str, list[float]]:
        """Each share at first and now. No case is tested on a predictor that had its patient's labels."""
        progress = {"clear": [self._clear_at_first, self._clear(predictor)]}
        if labels:
            cases, truth = self._cases(labels), np.array(list(labels.values()), object)
            folds, now = pd.factorize(cases.column("patient"))[0] % _FOLDS, truth.copy()
            for fold in np.unique(folds):
                now[folds == fold] = self._updated(cases.take(folds != fold)).predict(cases.take(folds == fold))
            progress["right"] = [float(np.mean(truth == each)) for each in (self.first.predict(cases), now)]
        return progress

    def _waiting(self) -> list[str]:
        return [name for name in self._queue if name not in self._labels and name not in self._skipped]

    def _refill(self, predictor: Predictor, labels: dict[str, str]) -> None:
        if len(queue := self._waiting()) > _QUEUE // 3:
            return
        done = [*labels, *queue]
        if len(free := self._rows.drop([*done, *self._skipped]).iloc[:_CANDIDATES]):
            cases = self.pool.take([*free, *self._rows[done]]).with_column("label", [None] * len(free) + done)
            more = free.index[suggest(cases, predictor, count=_QUEUE)]
            self._queue = list(dict.fromkeys([*self._waiting(), *more]))


def _labelled(lines: pd.DataFrame, line: pd.DataFrame, label: str) -> pd.DataFrame:
    """With this case last, as the sheet had it if it did."""
    same = lines[ID] == line[ID].iloc[0]
    return pd.concat(
        [lines[~same].astype(object), (lines[same] if same.any() else line).assign(label=label).astype(object)]
    )
