"""Cohort: a table of samples and the way to load each."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tasksets.common.errors import InputError, counted, listed, unknown
from tasksets.common.options import AnyPath, Dates, Decimal, FromPath, LabelTypeName, Names, Options
from tasksets.common.splits import linked, split_rows, split_share
from tasksets.common.text import one_spelling
from tasksets.inputs.arrays import Arrays, DatasetItems, as_array
from tasksets.inputs.base import SCHEMAS, Draft, Rows, Schema, Source, described
from tasksets.inputs.nested.bags import gathered
from tasksets.labels import LABEL_TYPES, labels_of_array
from tasksets.labels.base import LabelType
from tasksets.labels.raters import SOFT, soft_labels

STAND_IN = "row "  # How a patient's id starts where none is known, and the row stands in for one.


@dataclass(frozen=True)
class Reading:
    """How a cohort was read.

    Attributes:
        patients_known: False where files or a sheet gave no patients, and each row stands in for one.
        named_labels: False where the labels are an array's integers, which mean nothing in another cohort.
        columns: The source's column that was taken for each role, such as `{"label": "Diagnosis"}`.
        notes: What was skipped, merged or left unmatched, in sentences for the user.
        label_type: What the `label` column holds: a "class", a "number", the "|"-separated findings of "multilabel",
            or the path of a "mask".
        audited: True once no feature was found to state the label, so that parts of the cohort need no such check.
    """

    patients_known: bool = True
    named_labels: bool = True
    columns: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    label_type: str = "class"
    audited: bool = False


class Cohort:
    """Samples with their labels, patients and sites. Inputs load when they are needed, and a cohort never changes.

    >>> cohort = Cohort.from_arrays(np.eye(4), ["flu", "flu", "gout", "gout"], patients=["a", "b", "b", "c"])
    >>> rest, gout = cohort.split(classes=["gout"])
    >>> rest.table.patient.tolist(), gout.table.patient.tolist()
    (['a'], ['b', 'c'])
    """

    def __init__(
        self, table: pd.DataFrame, source: Source, reading: Reading | None = None, rows: Rows | None = None
    ) -> None:
        """`table` has a row per input of `source`, with the text columns label, patient, site and group.

        `rows` selects from both, so that a sub-cohort copies nothing.
        """
        self._whole, self.source, self.reading = table, source, reading or Reading()
        self.rows = np.arange(len(table)) if rows is None else rows

    @classmethod
    def read(
        cls,
        source: AnyPath | pd.DataFrame,
        *,
        kind: str | None = None,
        label: str | None = None,
        label_type: LabelTypeName | None = None,
        patient: FromPath | None = None,
        site: FromPath | None = None,
        group: FromPath | None = None,
        features: Names | None = None,
        ignore: Names | None = None,
        categories: Names | None = None,
        path: str | None = None,
        mask: str | None = None,
        bag: FromPath | None = None,
        question: str | None = None,
        text: str | None = None,
        leads: Names | None = None,
        magnification: float | str | None = None,
        tiles: int | None = None,
        time: str | None = None,
        raters: Names | None = None,
        terms: str | None = None,
        ontology: AnyPath | None = None,
        files: AnyPath | None = None,
        series: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        decimal: Decimal | None = None,
        dates: Dates | None = None,
    ) -> "Cohort":
        """Read a sheet or DataFrame, class folders, a MedMNIST-style `.npz`, phenopackets or a catalog name.

        A sheet with a column of files is a set of pictures, recordings or slides; one without is a table. Columns need
        naming only where their usual spellings do not decide it. `cohort.reading` says what was taken for what.

        Args:
            kind: The kind of input, where the columns leave it open: "picture", "question", "table", "terms",
                "signal", "text", "slide" or a plugin's. With `bag`, it is that of the instances.
            label: The column of classes. Rows with none are the unlabelled part of the cohort.
            label_type: "number" for regression, "multilabel" for several "|"-separated findings a row, or "mask" for
                segmentation, which is the default where there are masks and no labels.
            patient: The column of patients, or "each-row" to declare that no two rows share one. For files, also a
                regular expression, whose groups are the id, or a function of the path.
            site: The hospital or device, given as `patient` is.
            group: A wider unit that must stay on one side of a split, such as a family, a paper or a slide.
            features: A table's input columns; by default, all that have no other role and are not identifiers. Beside
                pictures, recordings, notes or slides, the columns to use with them.
            ignore: Columns to take for nothing.
            categories: A table's columns whose numbers are codes, not amounts.
            path: The column of files.
            mask: The column of masks, each of which must fit its picture.
            bag: The column whose rows form one sample, such as a slide's patches; for files, given as `patient` is.
            question: The column of questions about the pictures. The labels are then the answers.
            text: The column of notes.
            leads: Of recordings, those to use. By default, those that at least half of them have.
            magnification: At which slides are cut into tiles: by default 20, which is 0.5 micrometres a pixel; or
                "scanned", for each file's own.
            tiles: The most to take of a slide, spread evenly over its tissue. By default all.
            time: For numbers, the column that orders a patient's rows, or "none".
            raters: Columns of several raters' or rules' labels, which `combine_labels` makes one soft label of.
            terms: The column of ontology terms, which are then the only input.
            ontology: The OBO file of those terms.
            files: The folder that the sheet's paths start from, a PACS export to join it to, or the folder that
                holds a catalog data set.
            series: Which DICOM series to take where there are several: a description, a pattern for one, or "all".
            encoding: That of a text file which is not UTF-8.
            sheet: The worksheet of an Excel workbook.
            decimal: "point" or "comma", where the sheet leaves 1.234 in doubt.
            dates: "day-first" or "month-first", where the sheet leaves 01/02/2024 in doubt.
        """
        keywords = {name: value for name, value in locals().items() if name not in ("cls", "source")}
        from tasksets.reading.cohorts import read_cohort

        return read_cohort(source, Options.of(keywords))

    @classmethod
    def from_draft(cls, draft: Draft, options: Options) -> "Cohort":
        """The cohort of what a reader found, with its labels parsed and its patients, sites and groups named."""
        from tasksets.reading.assembly import assemble

        return assemble(draft, options)

    @classmethod
    def combine(cls, cohorts: Mapping[str, "Cohort"]) -> "Cohort":
        """Several cohorts as one, with their names in the column `dataset`.

        Labels, patients, sites and groups become "name/value", so that those of different sets stay distinct.

        >>> one = Cohort.from_arrays(np.eye(2), ["flu", "gout"])
        >>> Cohort.combine({"a": one, "b": one}).classes
        ('a/flu', 'a/gout', 'b/flu', 'b/gout')
        """
        from tasksets.reading.combining import combine

        return combine(cohorts)

    @classmethod
    def from_arrays(
        cls,
        inputs: Any,
        labels: Any = None,
        *,
        kind: str | None = None,
        patients: ArrayLike | None = None,
        sites: ArrayLike | None = None,
        label_type: LabelTypeName | None = None,
        bags: ArrayLike | None = None,
        times: ArrayLike | None = None,
        **about: Any,
    ) -> "Cohort":
        """A cohort of a NumPy or torch array `[n, ...]` and `n` labels. With no `patients`, each row is one.

        Args:
            kind: "signal" for `[n, leads, samples]` or a list of recordings, "volume" for `[n, depth, height, width]`,
                or "text" for a list of notes. By default, vectors or pictures.
            label_type: By default "number" for labels with fractions, "multilabel" for a matrix of 0 and 1, and
                otherwise "class".
            bags: For each row, the bag that it belongs to. A bag becomes one sample.
            times: Numbers that order a patient's rows.
            about: What else is known of the kind. For signals: their `rate` in Hz, and their `leads` and `units`.
        """
        kind = kind or Arrays.kind
        make = SCHEMAS.named(kind).of_arrays
        if idle := [f"{name}=" for name in about if name not in signature(make).parameters]:
            raise InputError(f"{listed(idle)} cannot apply to {described(kind)}. Check it, and kind=.")
        source = inputs if isinstance(inputs, Source) else make(inputs, **about)
        count, named = len(source), labels is not None and _are_names(labels)
        if labels is not None:
            labels, label_type = labels_of_array(as_array(labels), count, label_type)
        table = pd.DataFrame({"label": _text("label", labels, count)})
        # As in a sheet, "P1 " and "p1" are one patient.
        ids = own_patients(table.index) if patients is None else one_spelling(_text("patient", patients, count))[0]
        if ids.hasnans:
            raise InputError(f"Row {ids.isna().argmax()} has no patient. Give every row one.")
        table = table.assign(patient=ids, site=_text("site", sites, count), group=ids)
        reading = Reading(named_labels=named, label_type=label_type or "class")
        if times is not None:
            table["time"], reading = _times(times, count), replace(reading, columns={"time": "time"})
        if bags is None:
            return cls(table, source, reading)
        return cls(table.assign(bag=_text("bag", bags, count)), source, reading).in_bags("bag")

    @classmethod
    def from_dataset(
        cls, dataset: Any, *, patients: ArrayLike | None = None, sites: ArrayLike | None = None
    ) -> "Cohort":
        """A cohort of a torch Dataset's `(input, label)` pairs. It is read once for the labels alone."""
        labels = []
        for index in range(len(dataset)):
            pair = dataset[index]
            if not isinstance(pair, tuple | list) or len(pair) != 2 or as_array(pair[1]).size != 1:
                raise InputError(f"Item {index} of the Dataset is not a pair. Have it return (input, one label).")
            labels.append(as_array(pair[1]).item())
        return cls.from_arrays(DatasetItems(dataset, np.arange(len(labels))), labels, patients=patients, sites=sites)

    @classmethod
    def bare(cls, source: Source, rows: Rows) -> "Cohort":
        """Inputs with no table, for an encoder to prepare: the instances of bags, or the pictures of questions."""
        return cls(pd.DataFrame(), source, rows=rows)

    @property
    def table(self) -> pd.DataFrame:
        """One row per sample: `label` (missing where unlabelled), `patient`, `site`, `group` and other columns."""
        return self._table.copy(deep=False)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self._whole.iloc[self.rows].reset_index(drop=True)

    def column(self, name: str) -> pd.Series:
        """One column of the table, without the cost of the others."""
        if name not in self._whole:
            raise unknown("column", name, self._whole)
        return self._whole[name].take(self.rows).reset_index(drop=True)

    def has_column(self, name: str) -> bool:
        return name in self._whole

    @property
    def kind(self) -> str:
        return self.source.kind

    @property
    def encoded_kind(self) -> str:
        """The kind in which the samples reach an encoder. With masks, that is points within the pictures."""
        return self.labelling.input_kind or self.kind

    @property
    def schema(self) -> Schema:
        """What a model of this cohort needs of new inputs."""
        return self.source.schema if self.encoded_kind == self.kind else SCHEMAS[self.encoded_kind]()

    def identifiers(self) -> dict[str, Any]:
        """The columns that say which sample is which in a table of predictions. The first is "input"."""
        patients = {"patient": self.column("patient")} if self.reading.patients_known else {}
        return self.source.identifiers(self.rows, self.table) | patients

    @property
    def label_type(self) -> str:
        return self.reading.label_type

    @property
    def labelling(self) -> LabelType:
        """How labels of its `label_type` are listed and checked."""
        return LABEL_TYPES[self.label_type]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes or findings that occur, sorted. Numbers and masks have none."""
        return self.labelling.classes(self.column("label"))

    @property
    def soft_labels(self) -> list[dict[str, float] | None]:
        """For each sample, the probability of each class, where several raters were combined."""
        if SOFT not in self._whole:
            return [None] * len(self)
        return [each if isinstance(each, dict) else None for each in self.column(SOFT)]

    @cached_property
    def identities(self) -> list[str | None]:
        """A digest per sample that copies of one input share."""
        return self.source.identities(self.rows)

    @cached_property
    def units(self) -> NDArray[np.intp]:
        """A number per sample, shared by those that must stay on one side: by patient, group or identical input."""
        return linked(self.column("patient"), self.column("group"), pd.Series(self.identities, dtype="str"))

    def take(self, rows: ArrayLike) -> "Cohort":
        """The samples at these positions, or where a mask is true."""
        chosen = as_array(rows)
        try:
            taken = self.rows[chosen if chosen.size else chosen.astype(int)].reshape(-1)
        except IndexError as error:
            raise InputError(f"The cohort has {len(self)} rows; take needs their positions: {error}.") from error
        return Cohort(self._whole, self.source, self.reading, taken)

    def own_source(self) -> Source:
        """A source of these samples' inputs alone, in their order."""
        return self.source.take(self.rows)

    def conformed(self, schema: Schema, keep: bool = False) -> "Cohort":
        """The same samples with the fields that `schema` has, in its types; with `keep`, their other fields too."""
        return Cohort(self.table, self.own_source().conformed(schema, keep), self.reading)

    def in_bags(self, column: str) -> "Cohort":
        """A sample for each value of the table's `bag`, for a cohort that has all the rows of its source.

        `column` is what the sheet calls the bags, by which a predictor finds them in another.
        """
        if not self.schema.baggable or SOFT in self._whole:
            raise InputError("Bags hold pictures, arrays or rows of a table, and have one plain label. Leave out bag=.")
        table = self.table.assign(patient=self.known("patient"), group=self.known("group"))
        source, bags = gathered(self.source, table, column)
        patients = bags["patient"].fillna(own_patients(bags.index))
        return Cohort(bags.assign(patient=patients, group=bags["group"].fillna(patients)), source, self.reading)

    def followed_by(self, other: "Cohort") -> "Cohort":
        """These samples and then the other's, whose names of classes, patients and sites mean the same."""
        source = self.own_source().joined([other.own_source()])
        known = self.reading.patients_known and other.reading.patients_known
        table = pd.concat([self.table, other.table], ignore_index=True)
        return Cohort(table, source, replace(self.reading, patients_known=known))

    def known(self, name: str) -> pd.Series:
        """The column "patient" or "group", missing where a row's number stands in for it."""
        ids = self.column(name)
        return ids.mask(ids.str.startswith(STAND_IN))

    def with_column(self, name: str, values: Iterable[Any]) -> "Cohort":
        """The same samples, with other text in one column."""
        table = self.table.assign(**{name: pd.Series(list(values), dtype="str")})
        return Cohort(table, self.own_source(), self.reading)

    def with_source(self, source: Source) -> "Cohort":
        """The same samples with other inputs, one for each of this cohort's source."""
        return Cohort(self._whole, source, self.reading, self.rows)

    def with_labels(self, labels: Any) -> "Cohort":
        """The same samples with other classes: a label each, or a DataFrame with a column of probabilities a class.

        The `label` of such a soft label is its likeliest class. A row of NaN is unlabelled.
        """
        table = self.table.drop(columns=SOFT, errors="ignore")
        if isinstance(labels, pd.DataFrame):
            soft = soft_labels(labels.reset_index(drop=True), len(self))
            labels, table[SOFT] = soft["label"], soft[SOFT]
        table["label"] = _text("label", LABEL_TYPES["class"].of_array(as_array(labels).reshape(-1)), len(self))
        reading = replace(self.reading, label_type="class", named_labels=_are_names(labels))
        return Cohort(table, self.own_source(), reading)

    def labelled(self) -> "Cohort":
        """The samples that have a label."""
        has_label = self.column("label").notna()
        return self if has_label.all() else self.take(has_label)

    def without_labels(self) -> "Cohort":
        """The same inputs, unlabelled."""
        whole = self._whole.drop(columns=SOFT, errors="ignore").assign(label=pd.Series(dtype="str"))
        return Cohort(whole, self.source, self.reading, self.rows)

    def split(
        self,
        *,
        classes: str | Iterable[Any] | None = None,
        sites: str | Iterable[Any] | None = None,
        share: float | None = None,
        seed: int = 0,
    ) -> tuple["Cohort", "Cohort"]:
        """`(rest, named)`, by classes, by sites, or by a random `share` of the patients.

        A patient, group or identical input that would be on both sides leaves `rest`.
        """
        if sum(each is not None for each in (classes, sites, share)) != 1:
            raise InputError("Give split either classes=, sites= or share=.")
        if share is not None:
            rest, named = split_share(self.units, share, seed)
            if not len(named):
                raise InputError("The cohort needs 2 patients to be split by share.")
        elif sites is not None:
            rest, named = split_rows(self.column("site"), "site", sites, lambda: self.units)
        else:
            labels = self.labelling.class_of(self.column("label"), "split by class")
            rest, named = split_rows(labels, "class", classes, lambda: self.units)
        return self.take(rest), self.take(named)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        patients = counted(self.column("patient").nunique(), "patient")
        what = self.labelling.headline(self.classes)
        return f"<Cohort: {counted(len(self), 'sample')} ({self.kind}), {what}, {patients}>"

    def _repr_html_(self) -> str:
        """For a notebook: the counts by class and by site, and the notes. It opens no input, and shows no row."""
        patients = self.column("patient")
        groups = {"class": self.labelling.exploded(self.column("label")), "site": self.column("site")}
        parts = [f"<p><b>{html.escape(repr(self)[1:-1])}</b></p>"]
        for title, names in groups.items():
            counts = patients[names.index].groupby(names.to_numpy()).agg(samples="size", patients="nunique")
            parts += [counts.rename_axis(columns=title).to_html(max_rows=20)] if len(counts) else []
        return "".join(parts + [f"<p>{html.escape(note)}</p>" for note in self.reading.notes])

    def __reduce__(self) -> tuple[Any, ...]:
        # A DataLoader's worker sends back an episode's own rows, not the whole cohort.
        return Cohort, (self._table, self.own_source(), self.reading)


def own_patients(index: pd.Index) -> pd.Series:
    """A stand-in for the patient of each row."""
    return STAND_IN + pd.Series(range(len(index)), index=index).astype("str")


def _are_names(labels: Any) -> bool:
    return as_array(labels).dtype.kind not in "biuf"


def _times(times: Any, count: int) -> pd.Series:
    written = _text("time", times, count)
    numbers = pd.to_numeric(written, errors="coerce").astype(float)
    if len(odd := written[numbers.isna()].dropna()):
        raise InputError(f'times= has "{odd.iloc[0]}", which is no number. Give numbers, such as days since a visit.')
    return numbers


def _text(name: str, values: Any, count: int) -> pd.Series:
    if values is None:
        return pd.Series(index=range(count), dtype="str")
    array = as_array(values)
    if array.size != count:
        raise InputError(f"There are {count} inputs and {array.size} {name}s. Give one {name} for each input.")
    return pd.Series(array.reshape(-1)).convert_dtypes().astype("str")
