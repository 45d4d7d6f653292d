"""Rewriting an ONNX graph so that its products with weights run in 8-bit integers.

onnxruntime's own `quantize_dynamic` leaves twice the error on DINOv2, and its sums overflow on processors without VNNI.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# The first layers' errors pass through all the others, so this proportion of the products stays in float32.
_EXACT_SHARE = 1 / 12


def quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model, rewritten in place. Inputs are scaled by their range in each call, so give it one picture a call."""
    graph = model.graph
    nodes: list[onnx.NodeProto] = []
    matrices = {each.name: each for each in graph.initializer if len(each.dims) == 2}
    products = [node.output[0] for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    chosen = products[round(_EXACT_SHARE * len(products)) :]

    def apply(operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        nodes.append(helper.make_node(operator, inputs, [name := f"int8 {len(nodes)}"], **attributes))
        return name

    def constant(value: Any) -> str:
        return apply("Constant", value=numpy_helper.from_array(value))

    def product(x: str, weight: NDArray[np.float32]) -> str:
        """`x @ weight` in int8. These are standard operators, which onnxruntime fuses into one."""
        weight_levels, weight_step = map(constant, _rounded(weight))
        levels, step, zero = outputs = [f"{part} {len(nodes)}" for part in ("levels", "step", "zero")]
        nodes.append(helper.make_node("DynamicQuantizeLinear", [x], outputs))
        steps, sums = apply("Mul", step, weight_step), apply("MatMulInteger", levels, weight_levels, zero)
        return apply("Mul", apply("Cast", sums, to=onnx.TensorProto.FLOAT), steps)

    for node in graph.node:
        if node.output[0] not in chosen:
            nodes.append(node)
            continue
        x, weight = node.input[0], numpy_helper.to_array(matrices[node.input[1]])
        if len(weight) <= weight.shape[1]:
            product(x, weight)
        else:  # Within an MLP a few tokens are far larger than the rest, so each token gets a scale of its own.
            peak = apply("ReduceMax", x, constant(np.array([-1])))
            scale = apply("Max", peak, constant(np.float32(0.25)))
            scaled = apply("Mul", x, apply("Reciprocal", scale))
            apply("Mul", product(scaled, weight), scale)
        nodes[-1].output[0] = node.output[0]
    used = {name for node in nodes for name in node.input}
    kept = [each for each in graph.initializer if each.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return model


def _rounded(weight: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """A weight `[inputs, outputs]` as whole numbers, and the step of each output.

    Without VNNI, x86 adds two neighbouring products in 16 bits. So each such pair of weights sums to at most 128.
    """
    pairs = weight[:-1:2] + weight[1::2]
    step = np.abs(np.concatenate([weight, pairs])).max(axis=0).clip(1e-30) / 127
    return np.round(weight / step).astype(np.int8), step
