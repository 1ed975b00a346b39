"""Shows that TensorFlow's Round op is wrong on integers, and Runnel's right.

An integer is its own nearest integer, as TensorFlow's Python `round` agrees. Its op gives zeros.

usage: round_integers_check.py BUILD_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

NUMBERS = [-3, 4]


def main(runnel: Path) -> None:
    with tf.Graph().as_default() as graph:
        rounded = tf.raw_ops.Round(x=NUMBERS)
        theirs, in_python = tf.compat.v1.Session().run([rounded, tf.round(NUMBERS)])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "graph.pb"
        file.write_bytes(graph.as_graph_def().SerializeToString())
        printed = subprocess.check_output([runnel, "run", file, "--fetch", rounded.name, "--json"])
    ours = json.loads(printed)["outputs"][rounded.name]["values"]
    print(f"Round of {NUMBERS} is {theirs} in TensorFlow and {ours} in Runnel.")
    assert list(in_python) == NUMBERS
    assert list(theirs) != NUMBERS
    assert ours == NUMBERS


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "runnel")
