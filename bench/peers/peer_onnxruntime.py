"""The inference workloads that ONNX Runtime has a tuned operator for."""

from __future__ import annotations

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper
from workloads import Array, Inputs, Run, peer_main


def session(nodes: list[NodeProto], feeds: Inputs, constants: Inputs) -> Run:
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for n, v in feeds.items()
    ]
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    graph = helper.make_graph(
        nodes,
        "workload",
        inputs,
        [output],
        [numpy_helper.from_array(v, n) for n, v in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    loaded = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return lambda: loaded.run(None, feeds)


def reordered(gates: Array) -> Array:
    i, f, g, o = np.split(gates, 4, -1)
    return np.concatenate([i, o, f, g], -1)


def bilstm(inputs: Inputs) -> Run:
    units, y = len(inputs["b0f"]) // 4, "x"
    nodes, constants = [], {"joined": np.array([0, 0, -1])}
    for layer in range(3):
        w = np.stack([reordered(inputs[f"w{layer}{side}"]).T for side in "fb"])
        b = np.stack([reordered(inputs[f"b{layer}{side}"]) for side in "fb"])
        weights = {
            f"w{layer}": w[..., :-units],
            f"r{layer}": w[..., -units:],
            f"b{layer}": np.hstack([b, 0 * b]),
        }
        constants |= weights
        nodes += [
            helper.make_node(
                "LSTM", [y, *weights], [f"h{layer}"], hidden_size=units, direction="bidirectional"
            ),
            helper.make_node("Transpose", [f"h{layer}"], [f"t{layer}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"t{layer}", "joined"], [f"y{layer}"]),
        ]
        y = f"y{layer}"
    return session(nodes, {"x": inputs["x"]}, constants)


def lstm(inputs: Inputs) -> Run:
    w, b = reordered(inputs["w"]).T[None], reordered(inputs["b"])[None]
    units = b.size // 4
    constants = {
        "w": w[..., :-units],
        "r": w[..., -units:],
        "b": np.hstack([b, 0 * b]),
        "axis": np.array([1]),
    }
    nodes = [
        helper.make_node("LSTM", ["x", "w", "r", "b"], ["h"], hidden_size=units),
        helper.make_node("Squeeze", ["h", "axis"], ["y"]),
    ]
    return session(nodes, {"x": inputs["x"]}, constants)


def convolutions(inputs: Inputs) -> Run:
    nodes = [helper.make_node("Transpose", ["x"], ["y0"], perm=[0, 3, 1, 2])]
    constants: Inputs = {}
    for n in range(3):
        constants |= {f"w{n}": inputs[f"w{n}"].transpose(3, 2, 0, 1), f"b{n}": inputs[f"b{n}"]}
        nodes += [
            helper.make_node("Conv", [f"y{n}", f"w{n}", f"b{n}"], [f"c{n}"], pads=[1] * 4),
            helper.make_node("Relu", [f"c{n}"], [f"r{n}"]),
            helper.make_node(
                "MaxPool", [f"r{n}"], [f"y{n + 1}"], kernel_shape=[2, 2], strides=[2, 2]
            )
            if n < 2
            else helper.make_node("Transpose", [f"r{n}"], ["y"], perm=[0, 2, 3, 1]),
        ]
    return session(nodes, {"x": inputs["x"]}, constants)


def lookup(inputs: Inputs) -> Run:
    return session([helper.make_node("Gather", ["table", "ids"], ["y"])], inputs, {})


def matmul(inputs: Inputs) -> Run:
    return session([helper.make_node("MatMul", ["a", "b"], ["y"])], inputs, {})


peer_main({f.__name__: f for f in (bilstm, lstm, convolutions, lookup, matmul)})
