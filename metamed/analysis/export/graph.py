"""Tracing a predictor, and checking the graph against it before it is written."""

import io
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import GraphProto, compose
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info, set_model_props
from torch import Tensor, nn

from metamed.analysis.export.inputs import GraphInputs, inputs_of
from metamed.analysis.summary import RESEARCH_ONLY
from metamed.backbones.runtime import OPSET
from metamed.core.modules import clone
from metamed.core.output import PathLike, check_writable, warn_if_private, write_file
from metamed.scorers import Scorer
from metamed.scorers.batches import TensorFunction
from metamed.storage import Values
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError

_IR_VERSION = 9  # The oldest that has this set of operators, so that old runtimes open the file.
Outputs = dict[str, TensorFunction]
Answers = Callable[[Tensor], list[Tensor]]  # From one input to its row of each output.


@torch.no_grad()
def export(
    own: Scorer, outputs: Outputs, notes: Values, path: PathLike, cases: Sequence[Cohort], reasons: list[str]
) -> float:
    """Write the graph, if its first output gives the predictor's answers. Returns the largest difference from those.

    Args:
        outputs: By name, functions of the scores.
        notes: The graph's metadata.
        reasons: Why the predictor holds a patient's data. With any, the file is its owner's alone.
    """
    check_writable(path)
    learner = clone(own.learner, torch.device("cpu")).requires_grad_(False).eval()
    state = {name: value.detach().cpu() for name, value in own.state.items()}
    scorer = replace(own, learner=learner, state=state)
    first = next(iter(outputs.values()))
    inputs = inputs_of(scorer.encoder, list(filter(None, cases)))
    expected = np.concatenate([first(own(prepared)).numpy() for _, prepared in inputs.probes])

    def answers(raw: Tensor) -> list[Tensor]:
        scores = scorer.logits(learner.to_device(inputs.prepare(raw[None])))
        return [output(scores)[0].float() for output in outputs.values()]

    try:
        model = _joined(inputs, answers, list(outputs))
        metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in (inputs.notes | notes).items()}
        set_model_props(model, metadata)
        found = _results(content := model.SerializeToString(), inputs)
    except Exception as error:  # Exporters and runtimes fail in many ways.
        raise InputError(
            f'The learner "{own.learner.name}" on "{own.encoder.name}" cannot be written as ONNX: '
            f"{str(error).strip()[:300]} Use metamed serve."
        ) from error
    difference = float(abs(found - expected).max())
    unit = 1 if "probabilities" in outputs else expected.std()
    if not difference <= inputs.tolerance * unit + 1e-5 * abs(expected).max():
        raise InputError(
            f"The graph differs from the predictor by {difference:.3g}, so it was not saved. Use metamed serve."
        )
    reasons = [*reasons, *inputs.reasons_for_privacy]
    write_file(path, content, private=bool(reasons))
    warn_if_private(path, reasons)
    return difference


class _Traced(nn.Module):
    """A function's tensors become the graph's constants, so no part that it leaves unused is written."""

    def __init__(self, function: Answers) -> None:
        super().__init__()
        self.function = function

    def forward(self, one: Tensor) -> list[Tensor]:
        return self.function(one)


def _joined(inputs: GraphInputs, function: Answers, names: list[str]) -> onnx.ModelProto:
    """The function is traced for one input and scanned over the batch, so no answer can depend on the others."""
    sets = [make_opsetid("", OPSET), make_opsetid("ai.onnx.ml", 3)]
    options: Values = {"opset_imports": sets, "ir_version": _IR_VERSION, "producer_name": "metamed"}
    raw = _results(make_model(inputs.graph, **options).SerializeToString(), inputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.register_custom_op_symbolic("aten::copy", _copy, OPSET)
        arguments: Any = _Traced(function).eval(), (torch.from_numpy(raw[0]),), (file := io.BytesIO())
        # An operator that ONNX lacks is left for the runtime to refuse. The exporter would print the whole graph.
        unknown_operators = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
        torch.onnx.export(
            *arguments,
            opset_version=OPSET,
            dynamo=False,
            operator_export_type=unknown_operators,
            keep_initializers_as_inputs=False,
        )
    body = compose.add_prefix_graph(_inlined(onnx.load_from_string(file.getvalue()).graph), "each/", inplace=True)
    for order in (each.ints for node in body.node for each in node.attribute if each.name == "perm"):
        order[:] = [axis % len(order) for axis in order]  # The exporter leaves `movedim`'s axes negative.
    nodes = [*inputs.graph.node, make_node("Scan", ["raw"], names, body=body, num_scan_inputs=1)]
    width = body.output[0].type.tensor_type.shape.dim[0].dim_value or None
    outputs = [make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", width]) for name in names]
    graph = make_graph(nodes, "predictor", inputs.graph.input, outputs, inputs.graph.initializer)
    return make_model(graph, doc_string=RESEARCH_ONLY, **options)


def _inlined(graph: GraphProto) -> GraphProto:
    """With the int8 networks that the predictor itself runs, in place of the nodes that carry them."""
    nodes = []
    weights = list(graph.initializer)
    for node in graph.node:
        if node.domain != "metamed":
            nodes.append(node)
            continue
        network = compose.add_prefix_graph(onnx.load_from_string(node.attribute[0].t.raw_data).graph, f"{node.name}/")
        nodes += [make_node("Identity", node.input, [network.input[0].name]), *network.node]
        for own, name in zip(network.output, node.output, strict=True):
            nodes.append(make_node("Identity", [own.name], [name]))
        weights += network.initializer
    return make_graph(nodes, graph.name, graph.input, graph.output, weights)


def _copy(graph: Any, target: Any, source: Any, *_: Any) -> Any:
    """The exporter has no rule for `Tensor.copy_` into a whole tensor, which a user's network may call."""
    return graph.op("CastLike", graph.op("Expand", source, graph.op("Shape", target)), target)


def _results(model: bytes, inputs: GraphInputs) -> np.ndarray:
    """The model's first output for all the probes."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = ({each.name: feed[each.name] for each in inputs.graph.input} for feed, _ in inputs.probes)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])
