"""SavedModels in text form, for the server to load."""

from pathlib import Path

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
    graph += node("odd", "Frobnicate", "x")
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
        + signature("sparse", {"in": SPARSE}, {"out": SPARSE})
        + signature("ragged", {"in": RAGGED}, {"out": RAGGED})
        + signature("fill", {"shape": "int64"}, {"filled": "filled"})
        + signature("partly_supported", {"x": "x"}, {"y": "y", "odd": "odd"})
        + signature("endless", {"x": "x"}, {"y": "loop"}),
    )


def write_version(base_path: Path, version: int, model: str) -> None:
    """The version appears all at once."""
    draft = base_path / "draft"
    draft.mkdir(parents=True)
    (draft / "saved_model.pbtxt").write_text(model)
    draft.rename(base_path / str(version))
