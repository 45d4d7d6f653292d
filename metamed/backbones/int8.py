"""Rewriting an ONNX graph so that its products with weights run in 8-bit integers.

onnxruntime's own `quantize_dynamic` leaves twice the error on DINOv2, and its sums overflow on processors without VNNI.
"""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# The first layers' errors pass through all the others, so this proportion of the products stays in float32.
_EXACT_SHARE = 1 / 12
_NONE = onnx.TensorProto()


def quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, rewritten in place. Inputs are scaled by their range in each call, so give it one picture a call."""
    graph, weights = model.graph, {each.name: each for each in model.graph.initializer}
    products = [n for n in graph.node if n.op_type == "MatMul" and len(weights.get(n.input[1], _NONE).dims) == 2]
    chosen = {node.output[0] for node in products[round(_EXACT_SHARE * len(products)) :]}
    nodes, added = [], dict[str, np.ndarray]()
    for node in graph.node:
        if node.output[0] not in chosen:
            nodes.append(node)
            continue
        (x, name), y = node.input, node.output[0]
        levels, step = _rounded(numpy_helper.to_array(weights[name]))
        added |= {f"{name} levels": levels, f"{name} step": step}
        if levels.shape[0] <= levels.shape[1]:
            nodes += _product(x, name, y)
            continue
        # Within an MLP a few tokens are far larger than the rest, so each token gets a scale of its own.
        added |= {"last axis": np.array([-1]), "least scale": np.array(0.25, np.float32)}
        nodes += [
            helper.make_node("ReduceMax", [x, "last axis"], [f"{y} peak"]),
            helper.make_node("Max", [f"{y} peak", "least scale"], [f"{y} scale"]),
            helper.make_node("Reciprocal", [f"{y} scale"], [f"{y} inverse"]),
            helper.make_node("Mul", [x, f"{y} inverse"], [f"{y} input"]),
            *_product(f"{y} input", name, f"{y} output"),
            helper.make_node("Mul", [f"{y} output", f"{y} scale"], [y]),
        ]
    used = {name for node in nodes for name in node.input}
    kept = [each for each in graph.initializer if each.name in used]
    kept += [numpy_helper.from_array(value, name) for name, value in added.items()]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model


def _rounded(weight: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """A weight `[inputs, outputs]` as whole numbers, and the step of each output.

    Without VNNI, x86 adds two neighbouring products in 16 bits. So each such pair of weights sums to at most 128.
    """
    pairs = weight[:-1:2] + weight[1::2]
    step = np.abs(np.concatenate([weight, pairs])).max(axis=0).clip(1e-30) / 127
    return np.round(weight / step).astype(np.int8), step


def _product(x: str, weight: str, y: str) -> list[onnx.NodeProto]:
    """The nodes of `y = x @ weight` in int8. They are standard operators, which onnxruntime fuses into one."""
    return [
        helper.make_node("DynamicQuantizeLinear", [x], [f"{y} levels", f"{y} step", f"{y} zero"]),
        helper.make_node("Mul", [f"{y} step", f"{weight} step"], [f"{y} steps"]),
        helper.make_node("MatMulInteger", [f"{y} levels", f"{weight} levels", f"{y} zero"], [f"{y} sums"]),
        helper.make_node("Cast", [f"{y} sums"], [f"{y} floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{y} floats", f"{y} steps"], [y]),
    ]
