"""What an exported graph takes, for each kind of input that can be exported."""

from collections.abc import Sequence
from functools import singledispatch
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from onnx import GraphProto, TensorProto, parser
from onnx.helper import make_graph, make_node, make_tensor_value_info
from torch import Tensor

from metamed.encoders import Embeddings, Encoder, Tabular
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.tabular import category_digest
from metamed.scorers.batches import TensorFunction
from metamed.storage import Values
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.text import as_strings
from tasksets.inputs.base import described
from tasksets.inputs.table import TableRows
from tasksets.sheets.columns import matching_all

_MOST_ROWS = 256
_MOST_PICTURES = 4
_COLUMN_TYPES = "number", "category"
_PATIENTS_TO_NAME = 5
_RARE_CATEGORY = f"it names a category that fewer than {_PATIENTS_TO_NAME} patients have"
Feed = dict[str, np.ndarray]
Codes = dict[str, float]  # By its spelling, a category's digest.


class GraphInputs(NamedTuple):
    """The start of a graph, and how to test the whole.

    Attributes:
        graph: From the client's arrays to one called "raw", `[n, ...]`.
        prepare: From those to prepared inputs, in torch.
        probes: Arrays by name, of which the graph takes those that it has, with the same inputs as prepared.
        notes: What a client needs to know, by the name that it has in the file's metadata.
        tolerance: How far the graph may be from the predictor: in probability, or in a number's standard deviations.
        reasons_for_privacy: Why this part of the graph tells of single patients, if it does.
    """

    graph: GraphProto
    prepare: TensorFunction
    probes: list[tuple[Feed, Tensor]]
    notes: Values
    tolerance: float = 1e-3
    reasons_for_privacy: Sequence[str] = ()


@singledispatch
def inputs_of(encoder: Encoder, cases: Sequence[Cohort]) -> GraphInputs:
    """`cases` are real inputs to test with. Without any, synthetic ones are used."""
    raise _refusal(encoder)


def _refusal(encoder: Encoder) -> InputError:
    what = described(encoder.schema.kind if encoder.schema else encoder.kinds[0])
    return InputError(
        f"A predictor of {what} cannot be exported, since preparing its inputs takes code that a graph cannot hold. "
        "Pictures and tables can be. Use metamed serve for the others."
    )


@inputs_of.register
def _(encoder: PictureEncoder, cases: Sequence[Cohort]) -> GraphInputs:
    if "picture" not in encoder.kinds or not encoder.size or encoder.channels not in (1, 3):
        raise _refusal(encoder)
    if encoder.peak > 1.01:
        raise InputError("This predictor takes arrays in their own units, which bytes cannot hold. Use metamed serve.")
    frames = [
        each.source.as_pictures().frames(row, encoder.window) for each in cases for row in each.rows[:_MOST_PICTURES]
    ]
    if any(len(each) > 1 for each in frames):
        raise InputError("A graph takes single pictures, and these are volumes or films. Use metamed serve.")
    size = encoder.size
    noise = np.random.default_rng(0).random((2, 1, 9, 7, 3))
    frames = frames or list(noise.repeat(size // 7 + 1, axis=2).repeat(size // 5, axis=3))
    pictures = [np.rint(np.broadcast_to(each, (*each.shape[:3], 3)) * 255).astype(np.uint8) for each in frames]
    probes = [
        ({"pictures": each}, encoder.prepare_pixels(encoder.pixels.preprocess(np.divide(each, 255, dtype=np.float32))))
        for each in pictures[:_MOST_PICTURES]
    ]
    grey = "colours = Constant <value_ints = [1]> () raw = ReduceMean(clipped, colours)"
    graph = parser.parse_graph(f"""
        pictures (uint8[n, height, width, 3] pictures) => (float[n, {encoder.channels}, {size}, {size}] raw)
        <float full = {{255}}, float zero = {{0}}, float one = {{1}}, int64[2] size = {{{size}, {size}}}> {{
            planes = Transpose <perm = [0, 3, 1, 2]> (pictures)
            floats = Cast <to = 1> (planes)
            shares = Div(floats, full)
            resized = Resize <mode = "cubic", cubic_coeff_a = -0.5, antialias = 1, exclude_outside = 1, axes = [2, 3]>
                (shares, , , size)
            clipped = Clip(resized, zero, one)
            {"raw = Identity(clipped)" if encoder.channels == 3 else grey}
        }}""")
    window = f", of a CT in the window {encoder.window}" if encoder.window else ""
    notes = {"pictures": f"RGB bytes as a viewer shows them{window}"}
    # In int8, a change in the last bits of the resized pixels moves a probability by a few hundredths.
    return GraphInputs(graph, encoder.prepare_pixels, probes, notes, tolerance=0.1)


@inputs_of.register
def _(encoder: Embeddings, cases: Sequence[Cohort]) -> GraphInputs:
    width = sum(encoder.whitening.parts)
    rows = encoder.prepare(_some(cases[0])) if cases else torch.eye(8, width)
    graph = _rows_graph({"numbers": width}, {})
    return GraphInputs(graph, torch.clone, [({"numbers": rows.numpy()}, rows)], {})


@inputs_of.register
def _(encoder: Tabular, cases: Sequence[Cohort]) -> GraphInputs:
    """Numbers as float32, NaN where missing; and categories as text, empty where missing."""
    numbers, categories = ([name for name, of in encoder.columns.items() if of == sort] for sort in _COLUMN_TYPES)
    columns = {name: some for name, some in {"numbers": numbers, "categories": categories}.items() if some}
    order = list(map((numbers + categories).index, encoder.columns))
    codes, reasons = _category_codes(encoder, _categories_in(cases, encoder, categories))
    probes = []
    for each in map(_some, cases):
        feed = {"numbers": encoder.frame(each)[numbers].to_numpy(np.float32), "categories": _written(each, categories)}
        probes.append((feed, encoder.prepare(each)))
    probes = probes or [_made_up_rows(encoder, len(categories), codes, order)]
    graph = _rows_graph({name: len(some) for name, some in columns.items()}, codes)
    return GraphInputs(graph, lambda raw: raw[:, order], probes, columns, reasons_for_privacy=reasons)


def _rows_graph(widths: dict[str, int], codes: Codes) -> GraphProto:
    """From the arrays "numbers" and "categories", as far as they have `widths`, to the numbers and then the codes."""
    nodes = []
    if "categories" in widths:
        table: Values = {"keys_strings": list(codes), "values_floats": list(codes.values())}
        nodes = [
            make_node("Constant", [], ["flat"], value_ints=[-1]),
            make_node("Reshape", ["categories", "flat"], ["cells"]),
            # "C" is the one locale that every system has. It lowers the letters A to Z alone.
            make_node("StringNormalizer", ["cells"], ["lowered"], case_change_action="LOWER", locale="C"),
            make_node("LabelEncoder", ["lowered"], ["coded"], domain="ai.onnx.ml", default_float=-2.0, **table),
            make_node("Shape", ["categories"], ["shape"]),
            make_node("Reshape", ["coded", "shape"], ["codes"]),
        ]
    nodes.append(make_node("Concat", [name.replace("categories", "codes") for name in widths], ["raw"], axis=1))
    types = {"numbers": TensorProto.FLOAT, "categories": TensorProto.STRING}
    given = [make_tensor_value_info(name, types[name], ["n", width]) for name, width in widths.items()]
    raw = make_tensor_value_info("raw", TensorProto.FLOAT, ["n", sum(widths.values())])
    return make_graph(nodes, "rows", given, [raw])


def _some(cohort: Cohort) -> Cohort:
    return cohort.take(range(min(len(cohort), _MOST_ROWS)))


def _written(cohort: Cohort, columns: list[str]) -> np.ndarray:
    """The cells `[n, columns]` as their sheet has them, and as a client will send them."""
    if not isinstance(cohort.source, TableRows) or not columns:
        return np.empty((len(cohort), 0), object)
    cells = cohort.source.cells.frame.iloc[cohort.rows]
    found = matching_all(columns, cells.columns.tolist())
    return np.stack([as_strings(cells[found[name]]).to_numpy(object, na_value="") for name in columns], axis=1)


def _categories_in(cases: Sequence[Cohort], encoder: Tabular, columns: list[str]) -> pd.DataFrame:
    """A row for each cell of these columns: its category's name or "", its text as written, and its patient."""
    cells: list[tuple[str, ...]] = []
    for each in cases:
        names = encoder.frame(each)[columns].to_numpy(object, na_value="")
        patients = each.column("patient").repeat(len(columns))
        cells += zip(names.flat, _written(each, columns).flat, patients, strict=True)
    return pd.DataFrame(cells, columns=["name", "text", "patient"])


def _category_codes(encoder: Tabular, seen: pd.DataFrame) -> tuple[Codes, list[str]]:
    """The digest of each spelling that the graph knows, and why the graph is private, if it is.

    A model keeps only the names of categories that several patients share, so the rest have to be `seen` in cases.
    """
    shared = set(chain(*encoder.metadata.categories.values()))
    by_digest = {category_digest(name): name for name in {*shared, *seen.name}}
    used = set()
    for index, (column, kind) in enumerate(encoder.columns.items()):
        levels = set(encoder.levels[encoder.sources == index].tolist()) - {-1} if kind == "category" else set()
        if unnamed := len(levels - by_digest.keys()):
            raise InputError(
                f"The graph needs the names of the categories in {listed([column])}, and the model keeps {unnamed} of "
                "them only as digests. Give cases that show them all, such as its examples, as cases=."
            )
        used |= {by_digest[level] for level in levels}
    seen = seen[seen.name.isin([*used, ""])]
    spellings = {form: name for name in sorted(used) for form in (name, name.upper(), name.title(), name.capitalize())}
    spellings |= dict.fromkeys(["", "na", "n/a", "nan", "null", "?"], "") | dict(zip(seen.text, seen.name, strict=True))
    # As the graph lowers them: bytes know the letters A to Z alone.
    lowered = {text.encode().lower().decode(): name for text, name in spellings.items()}
    codes = {text: float(category_digest(name)) if name else np.nan for text, name in lowered.items()}
    patients = seen.groupby("name").patient.nunique()
    names_a_patient = any(patients[name] < _PATIENTS_TO_NAME for name in used - shared)
    return codes, [_RARE_CATEGORY] * names_a_patient


def _made_up_rows(encoder: Tabular, categories: int, codes: Codes, order: list[int]) -> tuple[Feed, Tensor]:
    """Numbers around their means, and any categories, some with a capital."""
    rng = np.random.default_rng(0)
    plain = encoder.levels.isnan()
    mean = encoder.mean[plain].numpy()
    scale = encoder.scale[plain].numpy()
    numbers = rng.normal(mean, 1 / np.where(scale > 0, scale, 1), (_MOST_ROWS, len(mean))).astype(np.float32)
    codes = codes | {text.encode().capitalize().decode(): code for text, code in codes.items()}
    texts = rng.choice(list(codes), (_MOST_ROWS, categories)).astype(object)
    rows = np.hstack([numbers, np.vectorize(codes.get, [np.float32])(texts)])
    return {"numbers": numbers, "categories": texts}, torch.from_numpy(rows[:, order])
