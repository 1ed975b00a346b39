"""Audits training steps whose gradient and optimizer nodes TensorFlow built.

usage: audit_check.py BUILD_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow

tf = tensorflow.compat.v1
ROWS, WIDTH, IDS = 5000, 8, [4, 9, 4, 0]
Step = Callable[[Any, Any], Any]  # From a table and ids.


def loss_of(rows: Any) -> Any:
    return tf.reduce_sum(tf.square(rows))


def trained(read: Step, optimizer: Any = tf.train.AdagradOptimizer) -> Step:
    return lambda table, ids: optimizer(0.1).minimize(loss_of(read(table, ids)))


def with_gradient(change: Callable[[Any], Any]) -> Step:
    def step(table: Any, ids: Any) -> Any:
        (grad,) = tf.gradients(loss_of(tf.gather(table, ids)), table)
        return tf.train.AdagradOptimizer(0.1).apply_gradients([(change(grad), table)])

    return step


def sampled(loss: Any) -> Step:
    def read(table: Any, ids: Any) -> Any:
        biases = tf.Variable(tf.zeros([ROWS]))
        return loss(table, biases, ids[:, None], tf.gather(table, ids), 5, ROWS)

    return trained(read)


def bags(ids: Any) -> Any:
    return tf.SparseTensor(tf.stack([[0, 1, 2, 3], ids], 1), tf.ones([4]), [4, ROWS])


def in_loop(table: Any, ids: Any) -> Any:
    def body(i: Any, h: Any) -> Any:
        return i + 1, tf.tanh(h + tf.gather(table, ids[i]))

    return tf.while_loop(lambda i, _: i < 4, body, [0, tf.zeros([WIDTH])])[1]


CLEAN: dict[str, Step] = {
    "adagrad": trained(tf.gather),
    "descent": trained(tf.nn.embedding_lookup, tf.train.GradientDescentOptimizer),
    "ftrl": trained(tf.gather, tf.train.FtrlOptimizer),
    "global norm": with_gradient(lambda g: tf.clip_by_global_norm([g], 1)[0][0]),
    "nce": sampled(tf.nn.nce_loss),
    "sampled softmax": sampled(tf.nn.sampled_softmax_loss),
}
# The step; and the phase, a part of the op's name and a part of the fix of one of its costs.
COSTLY: dict[str, tuple[Step, str, str, str]] = {
    "adam": (trained(tf.gather, tf.train.AdamOptimizer), "update", "Adam", "LazyAdam"),
    "divided": (with_gradient(lambda g: tf.divide(g, 4, "it")), "update", "it", "map_slices"),
    "penalty": (
        trained(lambda t, i: tf.gather(t, i) + tf.nn.l2_loss(t, "it")),
        "forward",
        "it",
        "changes the model",
    ),
    "tied": (
        trained(lambda t, i: tf.matmul(tf.gather(t, i), t, transpose_b=True, name="it")),
        "gradient",
        "it",
        "sampled_softmax_loss",
    ),
    "product": (
        trained(lambda t, i: tf.sparse.sparse_dense_matmul(bags(i), t, name="it")),
        "gradient",
        "it",
        "embedding_lookup_sparse",
    ),
    "elements": (
        trained(lambda t, i: tf.gather_nd(t, tf.stack([i, i % 2], 1), name="it")),
        "gradient",
        "it",
        "gather(gather(",
    ),
    "row": (trained(lambda t, i: tf.gather(t, i) + t[0]), "gradient", "strided_slice", "gather"),
    "loop": (trained(in_loop), "gradient", "while", "outside any function or loop"),
    "tanh": (trained(lambda t, i: tf.gather(tf.tanh(t, "it"), i)), "forward", "it", "first"),
}


def audit(runnel: Path, step: Step, use_resource: bool) -> Any:
    with tf.Graph().as_default() as graph:
        table = tf.Variable(tf.ones([ROWS, WIDTH]), name="table", use_resource=use_resource)
        target = step(table, tf.placeholder(np.int64, [None], "ids"))
        init = tf.global_variables_initializer()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "graph.pb"
        file.write_bytes(graph.as_graph_def().SerializeToString())
        flags = ["--init", init.name, "--target", target.name, "--inputs", "-", "--json"]
        printed = subprocess.check_output(
            [runnel, "audit", file, *flags], input=json.dumps({"ids": IDS}), text=True
        )
    return {table["name"]: table for table in json.loads(printed)["tables"]}


def main(runnel: Path) -> int:
    tf.disable_eager_execution()
    failures = 0
    for use_resource in (True, False):
        for name, step in CLEAN.items():
            tables = audit(runnel, step, use_resource)
            if tables["table"]["rows_touched"] < 3 or any(t["costs"] for t in tables.values()):
                failures += 1
                print(f"{name} should be clean: {tables}")
        for name, (step, phase, op, fix) in COSTLY.items():
            table = audit(runnel, step, use_resource)["table"]
            named = [c for c in table["costs"] if c["phase"] == phase and op in c["op"]]
            if table["rows_touched"] != 3 or not any(fix in cost["fix"] for cost in named):
                failures += 1
                print(f"{name} should name {op}: {table}")
    print(f"{failures} of {2 * (len(CLEAN) + len(COSTLY))} audits are wrong.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve() / "runnel"))
