"""Sums over lists and histories that do not depend on how far they are padded.

A batch is padded to its longest list and history, and a float32 kernel adds in an order that depends on that length.
The last bit then differs from batch to batch, and now and then int8 rounds that bit into a whole step. Added in
float64, the same terms give the same float32 in any order.
"""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

_PADDED = {"ReduceSum": ("/viewer/", "/ad/", "/pair/", "/history/"), "MatMul": ("/history/",)}
"""For each operator, the network's modules in which it runs along a padded axis."""


def widen_padded_sums(path: Path) -> None:
    model = onnx.load(path)
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        nodes += _in_float64(node) if node.name.startswith(_PADDED.get(node.op_type, ())) else [node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    onnx.save(model, path)


def _in_float64(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    operands = 2 if node.op_type == "MatMul" else 1  # a sum's second input is its axes
    casts = []
    for index in range(operands):
        wide = f"{node.name}/wide_input_{index}"
        casts.append(helper.make_node("Cast", [node.input[index]], [wide], to=TensorProto.DOUBLE))
        node.input[index] = wide
    narrow, node.output[0] = node.output[0], f"{node.name}/wide_output"
    return [*casts, node, helper.make_node("Cast", [node.output[0]], [narrow], to=TensorProto.FLOAT)]
