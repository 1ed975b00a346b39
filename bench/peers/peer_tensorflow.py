"""The workloads as TensorFlow graphs. Records each for Runnel, and times it in a Session."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow
from workloads import WORKLOADS, Array, Inputs, Run, peer_main

tf = tensorflow.compat.v1
tf.disable_eager_execution()
tf.enable_control_flow_v2()


@dataclass
class Job:
    """What to time: `fetches`, or the gradients of the first fetch for `wrt`."""

    fetches: list[Any]
    wrt: list[Any] = field(default_factory=list)


def fed(inputs: Inputs, name: str, free: int = 0) -> Any:
    """A placeholder for an input, with its first `free` dimensions unknown."""
    value = inputs[name]
    return tf.placeholder(value.dtype, [None] * free + list(value.shape[free:]), name)


def unroll(
    step: Callable[..., Any], read: Callable[[Any], Any], steps: Any, state: list[Any]
) -> Any:
    def body(i: Any, outputs: Any, *state: Any) -> Any:
        output, new_state = step(read(i), *state)
        return [i + 1, outputs.write(i, output), *new_state]

    return tf.while_loop(
        lambda i, *_: i < steps, body, [0, tf.TensorArray(tf.float32, steps), *state]
    )[1].stack()


def scan(step: Callable[..., Any], x: Any, state: list[Any]) -> Any:
    steps = tf.shape(x)[0]
    return unroll(step, tf.TensorArray(tf.float32, steps).unstack(x).read, steps, state)


def recurrence(inputs: Inputs, gather: bool) -> Job:
    x, w = fed(inputs, "x", 1), fed(inputs, "w")
    squashed, state = tf.tanh(x), [tf.zeros(x.shape[1:])]

    def step(row: Any, h: Any) -> Any:
        h = tf.tanh(row + h @ w)
        return h, [h]

    y = (
        unroll(step, partial(tf.gather, squashed), tf.shape(x)[0], state)
        if gather
        else scan(step, squashed, state)
    )
    return Job([tf.reduce_sum(y)], wrt=[x, w])


def lstm(x: Any, w: Any, b: Any) -> Any:
    def step(row: Any, h: Any, c: Any) -> Any:
        i, f, g, o = tf.split(tf.nn.bias_add(tf.concat([row, h], 1) @ w, b), 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        return h, [h, c]

    return scan(step, x, [tf.zeros([x.shape[1], w.shape[1] // 4])] * 2)


def both_ways(x: Any, weights: dict[str, Any], layer: int) -> Any:
    forward = lstm(x, weights[f"w{layer}f"], weights[f"b{layer}f"])
    backward = lstm(tf.reverse(x, [0]), weights[f"w{layer}b"], weights[f"b{layer}b"])
    return tf.concat([forward, tf.reverse(backward, [0])], 2)


def bilstm(inputs: Inputs) -> Job:
    y = fed(inputs, "x", 1)
    weights = {name: tf.constant(value) for name, value in inputs.items() if name != "x"}
    for layer in range(3):
        y = both_ways(y, weights, layer)
    return Job([y])


def ctc_training(inputs: Inputs) -> Job:
    v = {name: fed(inputs, name) for name in inputs}
    (steps, batch), length = inputs["ids"].shape, inputs["labels"].shape[1]
    y = both_ways(tf.gather(v["table"], v["ids"]), v, 0)
    logits = tf.reshape(tf.reshape(y, [steps * batch, -1]) @ v["out"], [steps, batch, -1])
    labels = tf.SparseTensor(
        np.argwhere(np.ones((batch, length))), tf.reshape(v["labels"], [-1]), [batch, length]
    )
    loss = tf.reduce_sum(tf.nn.ctc_loss(labels, logits, [steps] * batch))
    return Job([loss], wrt=[v["table"], v["w0f"], v["w0b"], v["out"]])


def custom_cell(inputs: Inputs) -> Job:
    w, b = tf.constant(inputs["w"]), tf.constant(inputs["b"])

    def step(row: Any, s: Any) -> Any:
        z = s @ w + b
        return tf.tanh((row + s) @ w + b), [z * tf.sigmoid(z)]

    return Job([scan(step, fed(inputs, "x", 1), [tf.zeros(inputs["x"].shape[1:])])])


def beam_search(inputs: Inputs) -> Job:
    steps, batch, _ = inputs["logits"].shape
    paths, log_probability = tf.nn.ctc_beam_search_decoder_v2(
        fed(inputs, "logits"), [steps] * batch, int(inputs["width"])
    )
    return Job([paths[0].values, log_probability])


def sparse_step(inputs: Inputs) -> Job:
    table, ids = tf.Variable(tf.zeros([1_000_000, 64])), fed(inputs, "ids")
    loss = tf.reduce_sum(tf.gather(table, ids) * fed(inputs, "target"))
    with tf.control_dependencies([tf.train.AdagradOptimizer(0.1).minimize(loss)]):
        return Job([tf.gather(table, ids[:16])])


def lookup(inputs: Inputs) -> Job:
    return Job([tf.gather(fed(inputs, "table"), fed(inputs, "ids"))])


def matmul(inputs: Inputs) -> Job:
    return Job([fed(inputs, "a") @ fed(inputs, "b")])


def scalar_loop(inputs: Inputs) -> Job:
    def body(i: Any, x: Any) -> Any:
        return i + 1, tf.cond(x < 500, lambda: x * 0.999 + 1, lambda: x - 250)

    n = fed(inputs, "n")
    return Job([tf.while_loop(lambda i, _: i < n, body, [0, fed(inputs, "x")])[1]])


JOBS: dict[str, Callable[[Inputs], Job]] = {
    "gather_loop": partial(recurrence, gather=True),
    "array_loop": partial(recurrence, gather=False),
    **{
        f.__name__: f
        for f in (
            bilstm,
            ctc_training,
            custom_cell,
            beam_search,
            sparse_step,
            lookup,
            matmul,
            scalar_loop,
        )
    },
}


def aligned(value: Array) -> Array:
    """A copy on a 64-byte boundary, which a Session takes without copying it again."""
    raw = np.empty(value.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + value.nbytes].view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy


def fed_names() -> list[str]:
    return [op.name for op in tf.get_default_graph().get_operations() if op.type == "Placeholder"]


def runner(job: Job, inputs: Inputs) -> Run:
    feeds = {name + ":0": aligned(inputs[name]) for name in fed_names()}
    fetches = (
        [tf.convert_to_tensor(g) for g in tf.gradients(job.fetches[0], job.wrt)]
        if job.wrt
        else job.fetches
    )
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return lambda: session.run(fetches, feeds)


def record(folder: Path) -> None:
    """Writes the forward graph, its inputs, TensorFlow's results and Runnel's arguments."""
    kind, make_inputs = WORKLOADS[folder.name]
    inputs = make_inputs()
    job = JOBS[kind](inputs)
    args = ["grad" if job.wrt else "run", "graph.pb"]
    if tf.global_variables():
        args += ["--init", tf.global_variables_initializer().name]
    args += [word for t in job.fetches for word in ("--of" if job.wrt else "--fetch", t.name)]
    args += [word for t in job.wrt for word in ("--wrt", t.name)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "graph.pb").write_bytes(tf.get_default_graph().as_graph_def().SerializeToString())
    for name in fed_names():
        np.save(folder / f"{name}.npy", inputs[name])
        args += ["--feed", f"{name}:0={name}.npy"]
    for n, value in enumerate(runner(job, inputs)()):
        np.save(folder / f"expected_{n}.npy", value)
    (folder / "job.json").write_text(
        json.dumps({"args": args, "outputs": [t.name for t in job.wrt or job.fetches]})
    )


def build(make_job: Callable[[Inputs], Job], inputs: Inputs) -> Run:
    return runner(make_job(inputs), inputs)


if sys.argv[1] == "--record":
    record(Path(sys.argv[2]))
else:
    peer_main({kind: partial(build, make_job) for kind, make_job in JOBS.items()})
