"""SavedModels in text form, for the server to load."""

import struct
from pathlib import Path
from typing import Any

DTYPES = ("float", "double", "int32", "int64", "uint8", "bool", "string")


def node(name: str, op: str, *inputs: str, field: str = "node", **attrs: str) -> str:
    text = "".join(f"attr {{ key: '{key}' value {{ {value} }} }} " for key, value in attrs.items())
    return f"{field} {{ name: '{name}' op: '{op}' input: {list(inputs)} {text}}}\n"


def placeholder(name: str, dtype: str, shape: str = "unknown_rank: true") -> str:
    return node(
        name, "Placeholder", dtype=f"type: DT_{dtype.upper()}", shape=f"shape {{ {shape} }}"
    )


def function(name: str, result_type: str, op: str) -> str:
    """A function that applies `op` to its float argument, twice over."""
    return f"""function {{
      signature {{ name: '{name}' input_arg {{ name: 'x' type: DT_FLOAT }}
                   output_arg {{ name: 'y' type: {result_type} }} }}
      {node("result", op, "x", "x", field="node_def")}
      ret {{ key: 'y' value: 'result:z:0' }} }}"""


def signature(name: str, inputs: dict[str, str], outputs: dict[str, str], more: str = "") -> str:
    """Each entry is a node's name, or the fields of a TensorInfo."""
    text = ""
    for side, entries in (("inputs", inputs), ("outputs", outputs)):
        for key, info in entries.items():
            fields = f"name: '{info}:0'" if info.isidentifier() else info
            text += f"{side} {{ key: '{key}' value {{ {fields} }} }} "
    return f"signature_def {{ key: '{name}' value {{ {text} {more} }} }}\n"


def saved_model(graph: str, signatures: str) -> str:
    return f"""meta_graphs {{ meta_info_def {{ tags: 'serve' }}
      graph_def {{ {graph} versions {{ producer: 1000 }} }} {signatures} }}"""


def scaling_graph(factor: int) -> str:
    value = f"tensor {{ dtype: DT_FLOAT float_val: {factor} }}"
    return (
        placeholder("x", "float")
        + node("factor", "Const", dtype="type: DT_FLOAT", value=value)
        + node("y", "Mul", "x", "factor")
    )


SCALING = signature("serving_default", {"x": "x"}, {"y": "y"})
SPARSE = """coo_sparse { indices_tensor_name: 'indices:0' values_tensor_name: 'values:0'
                         dense_shape_tensor_name: 'int64:0' }"""
RAGGED = """composite_tensor { type_spec { type_spec_class: RAGGED_TENSOR_SPEC }
                               components { name: 'values:0' } components { name: 'int32:0' } }"""


def scaling(factor: int, signatures: str = SCALING) -> str:
    """y = factor * x."""
    return saved_model(scaling_graph(factor), signatures)


def assorted() -> str:
    """y = 2 * x, and a signature for each other thing that a test needs."""
    graph = scaling_graph(2) + "".join(placeholder(dtype, dtype) for dtype in DTYPES)
    graph += placeholder("indices", "int64") + placeholder("values", "float")
    graph += placeholder("matrix", "float", "dim { size: -1 } dim { size: 2 }")
    graph += node("sum", "AddV2", "x", "float") + node("product", "MatMul", "matrix", "matrix")
    graph += node("filled", "Fill", "int64", "factor", index_type="type: DT_INT64")
    graph += node("odd", "Frobnicate", "x") + node("turned", "Transpose", "matrix", "axes")
    graph += constant("axes", "INT32", "int_val", [1, 0], 2)
    # Squares its input for as long as that equals itself: for ever, unless it is NaN.
    graph += node(
        "loop",
        "StatelessWhile",
        "x",
        T="list { type: DT_FLOAT }",
        cond="func { name: 'is_number' }",
        body="func { name: 'square' }",
    )
    graph += f"""library {{ {function("is_number", "DT_BOOL", "Equal")}
                            {function("square", "DT_FLOAT", "Mul")} }}"""
    each = {dtype: dtype for dtype in DTYPES}
    ten = "defaults { key: 'b' value { dtype: DT_FLOAT float_val: 10 } }"
    return saved_model(
        graph,
        SCALING
        + signature("echo", each, each)
        + signature("text", {"text": "string"}, {"text": "string", "text_bytes": "string"})
        + signature("add", {"a": "x", "b": "float"}, {"sum": "sum", "a": "x"}, ten)
        + signature("square", {"matrix": "matrix"}, {"product": "product"})
        + signature("transpose", {"matrix": "matrix"}, {"turned": "turned"})
        + signature("sparse", {"in": SPARSE}, {"out": SPARSE})
        + signature("ragged", {"in": RAGGED}, {"out": RAGGED})
        + signature("fill", {"shape": "int64"}, {"filled": "filled"})
        + signature("partly_supported", {"x": "x"}, {"y": "y", "odd": "odd"})
        + signature("endless", {"x": "x"}, {"y": "loop"}),
    )


def constant(name: str, dtype: str, field: str, values: list[Any], *shape: int) -> str:
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"dtype: DT_{dtype} tensor_shape {{ {dims} }} {field}: {values}"
    return node(name, "Const", dtype=f"type: DT_{dtype}", value=f"tensor {{ {tensor} }}")


def from_examples() -> str:
    """Reads a float x, which is 0 by default. It regresses to 2 x, and scores x and 2 x."""
    graph = placeholder("examples", "string") + constant("none", "STRING", "string_val", [], 0)
    graph += constant("keys", "STRING", "string_val", ["x"], 1)
    graph += constant("zero", "FLOAT", "float_val", [0], 1)
    graph += constant("weights", "FLOAT", "float_val", [1, 2], 2)
    graph += node(
        "x",
        "ParseExampleV2",
        *("examples", "none", "none", "keys", "none", "zero"),
        Tdense="list { type: DT_FLOAT }",
        num_sparse="i: 0",
        sparse_types="list {}",
        ragged_value_types="list {}",
        ragged_split_types="list {}",
        dense_shapes="list { shape { dim { size: 1 } } }",
    )
    graph += node("doubled", "AddV2", "x", "x") + node("scores", "Mul", "x", "weights")
    graph += node("labels", "AsString", "scores", precision="i: 0")
    inputs = {"inputs": "examples"}
    return saved_model(
        graph,
        signature("serving_default", inputs, {"classes": "labels", "scores": "scores"})
        + signature("regress", inputs, {"outputs": "doubled"})
        + signature("too_wide", inputs, {"outputs": "scores"}),
    )


def for_batches() -> str:
    """Each signature also gives, for each row, the number of rows in its run."""
    graph = placeholder("ids", "int32") + placeholder("text", "string")
    graph += placeholder("indices", "int64") + placeholder("values", "float")
    graph += placeholder("int64", "int64") + placeholder("int32", "int32")
    graph += constant("table", "FLOAT", "float_val", [10, 11, 12], 3)
    graph += constant("first", "INT32", "int_val", [0])
    graph += constant("space", "STRING", "string_val", [" "])
    graph += node("found", "GatherV2", "table", "ids", "first")
    graph += node("sizes", "Shape", "ids") + node("rows", "GatherV2", "sizes", "first", "first")
    graph += node("column", "Slice", "sizes", "start", "one") + node(
        "counts", "Fill", "column", "rows"
    )
    graph += constant("start", "INT32", "int_val", [0], 1)
    graph += constant("one", "INT32", "int_val", [1], 1)
    graph += node("words", "StringSplitV2", "text", "space")
    words = """coo_sparse { indices_tensor_name: 'words:0' values_tensor_name: 'words:1'
                            dense_shape_tensor_name: 'words:2' }"""

    def counted(name: str, inputs: dict[str, str], outputs: dict[str, str]) -> str:
        return signature(name, inputs | {"ids": "ids"}, outputs | {"rows": "counts"})

    return saved_model(
        graph,
        counted("serving_default", {}, {"found": "found"})
        + counted("sparse", {"in": SPARSE}, {"out": SPARSE})
        + counted("ragged", {"in": RAGGED}, {"out": RAGGED})
        + counted("split", {"text": "text"}, {"words": words})
        + counted("no_rows", {}, {"count": "rows"}),
    )


def tf_record(content: bytes) -> bytes:
    def checked(data: bytes) -> bytes:
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(content))) + checked(content)


def write_version(base_path: Path, version: int, model: str, warm_up: bytes = b"") -> None:
    """The version appears all at once."""
    draft = base_path / "draft"
    draft.mkdir(parents=True)
    (draft / "saved_model.pbtxt").write_text(model)
    if warm_up:
        (draft / "assets.extra").mkdir()
        (draft / "assets.extra/tf_serving_warmup_requests").write_bytes(warm_up)
    draft.rename(base_path / str(version))
