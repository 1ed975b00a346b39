"""Checks the table of op signatures against TensorFlow's registry, and .npy files against NumPy.

usage: formats_check.py BUILD_FOLDER
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

TABLE = Path(__file__).resolve().parents[2] / "io" / "op_signature_table.cc"
HARMLESS = Path(__file__).resolve().parents[1] / "io" / "harmless_attributes.txt"


def spell_argument(argument: Any) -> str:
    if argument.type_list_attr:
        return f"[{argument.type_list_attr}]"
    count = argument.number_attr and argument.number_attr + "*"
    dtype = argument.type_attr or tf.as_dtype(argument.type).name
    return f"{'&' if argument.is_ref else ''}{count}{dtype}"


def spell_attribute(attribute: Any) -> str:
    kind = re.sub(r"list\((.*)\)", r"\1s", attribute.type)
    if not attribute.HasField("default_value"):
        return f"{attribute.name}:{kind}"
    value = attribute.default_value
    defaults = {
        "int": value.i,
        "float": f"{value.f:g}",
        "bool": str(value.b).lower(),
        "string": value.s.decode().replace("\t", r"\t"),
        "type": value.type and tf.as_dtype(value.type).name,
        "shape": "any",
        "ints": ",".join(map(str, value.list.i)),
    }
    return f"{attribute.name}:{kind}={defaults.get(kind, '')}"


def harmless_attributes(op: str) -> set[str]:
    rows = [line.split(" | ") for line in HARMLESS.read_text().splitlines() if line[:1].isalpha()]
    return {name for name, ops, _ in rows if ops == "*" or op in ops.split()}


def check_signatures() -> None:
    lines = TABLE.read_text().split('R"(\n')[1].split('\n)"')[0].splitlines()
    # Only tf.contrib and Addons have this op.
    lines = [line for line in lines if "GatherTree |" not in line]
    for line in lines:
        (name,), inputs, outputs, attributes = (part.split() for part in line.split("|"))
        op = op_def_registry.get(name)
        assert inputs == [spell_argument(a) for a in op.input_arg], line
        assert outputs == [f"{a.name}:{spell_argument(a)}" for a in op.output_arg], line
        may_be_zero = {f"{a.name}:int=0" for a in op.attr if a.has_minimum and a.minimum == 0}
        assert set(attributes) <= {spell_attribute(a) for a in op.attr} | may_be_zero, line
        known = set(re.findall(r"\w+", line)) | harmless_attributes(name)
        assert {a.name for a in op.attr} <= known, f"An attribute is missing from: {line}"
    print(f"{len(lines)} signatures agree with TensorFlow {tf.__version__}")


def check_npy(runnel: Path, folder: Path) -> None:
    codes = {
        "FLOAT": ["f2", "f4", "f8"],
        "DOUBLE": ["f8"],
        "INT32": ["i1", "i2", "u2", "i4", "i8"],
        "INT64": ["u4", "u8", "i8"],
        "UINT8": ["u1", "i8"],
        "BOOL": ["b1"],
        "STRING": ["S3", "U3"],
    }
    files = 0
    for dtype, its_codes in codes.items():
        attribute = f"attr {{ key: 'dtype' value {{ type: DT_{dtype} }} }}"
        (folder / "x.pbtxt").write_text(f"node {{ name: 'x' op: 'Placeholder' {attribute} }}")
        for code in [order + code for code in its_codes for order in "<>"]:
            for version, layout in (((1, 0), "C"), ((2, 0), "F"), ((3, 0), "F")):
                array = np.arange(24).reshape(2, 3, 4).astype(code, order=layout)
                with open(folder / "in.npy", "wb") as file:
                    np.lib.format.write_array(file, array, version)
                line = ["run", "x.pbtxt", "--feed", "x=in.npy", "--fetch", "x", "--out", "."]
                subprocess.run([runnel, *line], cwd=folder, check=True, stdout=subprocess.DEVNULL)
                assert np.array_equal(np.load(folder / "x.npy").astype(code), array), code
                files += 1
    print(f"{files} .npy files went to Runnel and back to NumPy {np.__version__}")


if __name__ == "__main__":
    check_signatures()
    with tempfile.TemporaryDirectory() as scratch:
        check_npy(Path(sys.argv[1]).resolve() / "runnel", Path(scratch))
