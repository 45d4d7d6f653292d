"""What an exported graph takes, for each kind of input that can be exported."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import GraphProto, TensorProto, helper, parser
from torch import Tensor

from metamed.encoders import Embeddings, Encoder, Tabular
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.tabular import category_digest
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.inputs.base import described

_MOST_ROWS, _MOST_PICTURES = 256, 4
Feed = dict[str, np.ndarray]


class Inputs(NamedTuple):
    """The start of a graph, and how to test the whole.

    Attributes:
        graph: From the client's arrays to one called "raw", `[n, ...]`.
        prepare: From those to prepared inputs, in torch.
        probes: Arrays to feed the graph, each with the same inputs as the predictor prepares them.
        notes: What a client needs to know, by the name that it has in the file's metadata.
        tolerance: How far the graph may be from the predictor: in probability, or as a share of a number's spread.
    """

    graph: GraphProto
    prepare: Callable[[Tensor], Tensor]
    probes: list[tuple[Feed, Tensor]]
    notes: dict[str, Any]
    tolerance: float = 1e-3


@singledispatch
def inputs_of(encoder: Encoder, cases: Sequence[Cohort]) -> Inputs:
    """`cases` are real inputs to test with. Without any, synthetic ones are used."""
    raise _refusal(encoder)


def _refusal(encoder: Encoder) -> InputError:
    what = described(encoder.schema.kind if encoder.schema else encoder.kinds[0])
    return InputError(
        f"A predictor of {what} cannot be exported, since preparing its inputs takes code that a graph cannot hold. "
        "Pictures and tables can be. Use metamed serve for the others."
    )


@inputs_of.register
def _(encoder: PictureEncoder, cases: Sequence[Cohort]) -> Inputs:
    if "picture" not in encoder.kinds or not encoder.size or encoder.channels not in (1, 3):
        raise _refusal(encoder)
    if encoder.peak > 1.01:
        raise InputError("This predictor takes arrays in their own units, which bytes cannot hold. Use metamed serve.")
    frames = [
        each.source.as_pictures().frames(row, encoder.window) for each in cases for row in each.rows[:_MOST_PICTURES]
    ]
    if any(len(each) > 1 for each in frames):
        raise InputError("A graph takes single pictures, and these are volumes or films. Use metamed serve.")
    size, noise = encoder.size, np.random.default_rng(0).random((2, 1, 9, 7, 3))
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
    return Inputs(graph, encoder.prepare_pixels, probes, notes, tolerance=0.1)


@inputs_of.register
def _(encoder: Embeddings, cases: Sequence[Cohort]) -> Inputs:
    width = sum(encoder.whitening.parts)
    rows = encoder.prepare(_some(cases[0])) if cases else torch.from_numpy(np.eye(8, width, dtype=np.float32))
    graph = parser.parse_graph(
        f"vectors (float[n, {width}] numbers) => (float[n, {width}] raw) {{raw = Identity(numbers)}}"
    )
    return Inputs(graph, lambda raw: raw, [({"numbers": rows.numpy()}, rows)], {})


@inputs_of.register
def _(encoder: Tabular, cases: Sequence[Cohort]) -> Inputs:
    """Numbers as float32, NaN where missing; and categories as text, empty where missing."""
    columns = {
        name: [column for column, of in encoder.columns.items() if of == kind]
        for name, kind in {"numbers": "number", "categories": "category"}.items()
    }
    types = {"numbers": TensorProto.FLOAT, "categories": TensorProto.STRING}
    columns, codes = {name: some for name, some in columns.items() if some}, _category_codes(encoder, cases)
    joined = [column for some in columns.values() for column in some]
    options: dict[str, Any] = {
        "keys_strings": list(codes),
        "values_floats": list(codes.values()),
        "default_float": -2.0,
    }
    nodes = [
        *[helper.make_node("LabelEncoder", ["categories"], ["codes"], domain="ai.onnx.ml", **options)]
        * ("categories" in columns),
        helper.make_node("Concat", [name.replace("categories", "codes") for name in columns], ["joined"], axis=1),
        helper.make_node("Constant", [], ["order"], value_ints=list(map(joined.index, encoder.columns))),
        helper.make_node("Gather", ["joined", "order"], ["raw"], axis=1),
    ]
    given = [helper.make_tensor_value_info(name, types[name], ["n", len(some)]) for name, some in columns.items()]
    raw = helper.make_tensor_value_info("raw", TensorProto.FLOAT, ["n", len(joined)])
    probes = []
    for each in map(_some, cases):
        frame = encoder.frame(each)
        feed = {"numbers": frame[columns.get("numbers", [])].to_numpy(np.float32)}
        feed["categories"] = frame[columns.get("categories", [])].to_numpy(object, na_value="")
        probes.append(({name: feed[name] for name in columns}, encoder.prepare(each)))
    probes = probes or [_made_up_rows(encoder, columns, codes)]
    return Inputs(helper.make_graph(nodes, "rows", given, [raw]), lambda raw: raw, probes, columns)


def _some(cohort: Cohort) -> Cohort:
    return cohort.take(np.arange(min(len(cohort), _MOST_ROWS)))


def _category_codes(encoder: Tabular, cases: Sequence[Cohort]) -> dict[str, float]:
    """The digest of each spelling. A model keeps few categories' names, so the rest have to come from cases."""
    texts = [encoder.frame(each).select_dtypes(exclude="number") for each in cases]
    names = {name for some in encoder.facts["categories"].values() for name in some}
    names |= {name for frame in texts for _, column in frame.items() for name in column.dropna().unique()}
    found, used = set(map(category_digest, names)), set()
    for place, (column, kind) in enumerate(encoder.columns.items()):
        levels = set(encoder.levels[encoder.sources == place].tolist()) - {-1} if kind == "category" else set()
        if unnamed := len(levels - found):
            raise InputError(
                f"The graph needs the names of the categories in {listed([column])}, and the model keeps {unnamed} of "
                "them only as digests. Give cases that show them all, such as its examples, as cases=."
            )
        used |= levels
    spellings = (
        form
        for name in names
        if category_digest(name) in used
        for form in (name, name.lower(), name.upper(), name.title())
    )
    return {"": np.nan} | {form: float(category_digest(form)) for form in sorted(spellings)}


def _made_up_rows(encoder: Tabular, columns: dict[str, list[str]], codes: dict[str, float]) -> tuple[Feed, Tensor]:
    """Numbers around their means, and any categories."""
    rng, plain = np.random.default_rng(0), encoder.levels.isnan()
    mean, scale = encoder.mean[plain].numpy(), encoder.scale[plain].numpy()
    numbers = rng.normal(mean, 1 / np.where(scale > 0, scale, 1), (_MOST_ROWS, len(mean))).astype(np.float32)
    texts = rng.choice(list(codes), (_MOST_ROWS, len(columns.get("categories", [])))).astype(object)
    rows, is_number = (
        np.empty((_MOST_ROWS, len(encoder.columns)), np.float32),
        np.array(list(encoder.columns.values())) == "number",
    )
    rows[:, is_number], rows[:, ~is_number] = numbers, np.vectorize(codes.get, [float])(texts)
    return {name: {"numbers": numbers, "categories": texts}[name] for name in columns}, torch.from_numpy(rows)
