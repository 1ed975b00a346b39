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
    v = all_fed(inputs)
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


def word2vec(inputs: Inputs) -> Job:
    vectors, outputs = (tf.Variable(tf.tile(inputs["block"], [1000, 1])) for _ in range(2))
    ids = fed(inputs, "centres")
    centres = tf.gather(vectors, ids)
    true = tf.reduce_sum(centres * tf.gather(outputs, fed(inputs, "contexts")), 1)
    drawn = tf.reduce_sum(centres[:, None] * tf.gather(outputs, fed(inputs, "negatives")), 2)
    loss = tf.reduce_sum(tf.nn.softplus(-true)) + tf.reduce_sum(tf.nn.softplus(drawn))
    with tf.control_dependencies([tf.train.GradientDescentOptimizer(0.001).minimize(loss)]):
        return Job([tf.gather(vectors, ids[:16])])


def lookup(inputs: Inputs) -> Job:
    return Job([tf.gather(fed(inputs, "table"), fed(inputs, "ids"))])


def matmul(inputs: Inputs) -> Job:
    return Job([fed(inputs, "a") @ fed(inputs, "b")])


def scalar_loop(inputs: Inputs) -> Job:
    def body(i: Any, x: Any) -> Any:
        return i + 1, tf.cond(x < 500, lambda: x * 0.999 + 1, lambda: x - 250)

    n = fed(inputs, "n")
    return Job([tf.while_loop(lambda i, _: i < n, body, [0, fed(inputs, "x")])[1]])


def constants(inputs: Inputs) -> dict[str, Any]:
    """`x` is fed, and the rest are constants, as in a frozen model."""
    return {
        name: fed(inputs, name) if name == "x" else tf.constant(value)
        for name, value in inputs.items()
    }


def all_fed(inputs: Inputs) -> dict[str, Any]:
    return {name: fed(inputs, name) for name in inputs}


def squares(y: Any, v: dict[str, Any], *wrt: str) -> Job:
    return Job([tf.reduce_sum(y * y)], wrt=[v[name] for name in wrt])


def normed(x: Any) -> Any:
    mean, variance = tf.nn.moments(x, [x.shape.rank - 1], keepdims=True)
    return (x - mean) * tf.rsqrt(variance + 1e-5)


def one_way(inputs: Inputs) -> Job:
    v = constants(inputs)
    return Job([lstm(v["x"], v["w"], v["b"])])


def gru_training(inputs: Inputs) -> Job:
    v = all_fed(inputs)

    def step(row: Any, h: Any) -> Any:
        (xr, xz, xn), (hr, hz, hn) = tf.split(row @ v["w"], 3, 1), tf.split(h @ v["u"], 3, 1)
        z = tf.sigmoid(xz + hz)
        h = z * h + (1 - z) * tf.tanh(xn + tf.sigmoid(xr + hr) * hn)
        return h, [h]

    return squares(scan(step, v["x"], [tf.zeros([v["x"].shape[1], v["u"].shape[0]])]), v, "w", "u")


def normed_lstm_training(inputs: Inputs) -> Job:
    v = all_fed(inputs)

    def step(row: Any, h: Any, c: Any) -> Any:
        i, f, g, o = tf.split(normed(tf.concat([row, h], 1) @ v["w"]), 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(normed(c))
        return h, [h, c]

    return squares(
        scan(step, v["x"], [tf.zeros([v["x"].shape[1], v["w"].shape[1] // 4])] * 2), v, "w"
    )


def attention_training(inputs: Inputs) -> Job:
    v = all_fed(inputs)
    keys = tf.tensordot(v["memory"], v["k"], 1)

    def step(row: Any, h: Any) -> Any:
        share = tf.nn.softmax(
            tf.reduce_sum(tf.tanh(keys + tf.expand_dims(h @ v["q"], 1)) * v["v"], 2)
        )
        context = tf.squeeze(tf.expand_dims(share, 1) @ v["memory"], 1)
        h = tf.tanh(tf.concat([row, context, h], 1) @ v["w"])
        return h, [h]

    return squares(scan(step, v["x"], [tf.zeros(v["x"].shape[1:])]), v, "memory", "q", "w")


def oscillators(inputs: Inputs) -> Job:
    v = all_fed(inputs)

    def body(i: Any, p: Any, speed: Any) -> Any:
        speed = 0.9999 * speed - 0.001 * v["k"] * tf.tanh(p)
        return i + 1, p + 0.001 * speed, speed

    return squares(
        tf.while_loop(lambda i, *_: i < v["n"], body, [0, v["p"], tf.zeros_like(v["p"])])[1], v, "k"
    )


def encode(v: dict[str, Any]) -> Any:
    y = v["x"]
    batch, steps, width = y.shape
    for n in (0, 1):
        q, k, u = (
            tf.transpose(tf.reshape(part, [batch, steps, -1, 64]), [0, 2, 1, 3])
            for part in tf.split(normed(y) @ v[f"qkv{n}"], 3, 2)
        )
        heads = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8) @ u
        y += tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [batch, steps, width]) @ v[f"mix{n}"]
        y += tf.nn.relu(normed(y) @ v[f"up{n}"]) @ v[f"down{n}"]
    return y


def transformer(inputs: Inputs) -> Job:
    return Job([encode(constants(inputs))])


def transformer_training(inputs: Inputs) -> Job:
    v = all_fed(inputs)
    return squares(encode(v), v, *list(v)[1:])


def convolve(v: dict[str, Any]) -> Any:
    y = v["x"]
    for n in range(3):
        y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(y, v[f"w{n}"], 1, "SAME"), v[f"b{n}"]))
        y = tf.nn.max_pool2d(y, 2, 2, "VALID") if n < 2 else y
    return y


def convolutions(inputs: Inputs) -> Job:
    return Job([convolve(constants(inputs))])


def convolutions_training(inputs: Inputs) -> Job:
    v = all_fed(inputs)
    return squares(convolve(v), v, "w0", "w1", "w2")


def embedding_bag(inputs: Inputs) -> Job:
    shape = inputs["ids"].shape
    bags = tf.SparseTensor(np.argwhere(np.ones(shape)), tf.reshape(fed(inputs, "ids"), [-1]), shape)
    return Job([tf.nn.embedding_lookup_sparse(fed(inputs, "table"), bags, None, combiner="mean")])


def graph_convolution(inputs: Inputs) -> Job:
    v = all_fed(inputs)
    edges = tf.SparseTensor(v["indices"], v["values"], [len(inputs["x"])] * 2)
    return squares(tf.tanh(tf.sparse.sparse_dense_matmul(edges, v["x"] @ v["w"])), v, "w")


def softmax_loss(inputs: Inputs) -> Job:
    v = all_fed(inputs)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
        labels=v["labels"], logits=v["x"] @ v["w"]
    )
    return Job([tf.reduce_sum(losses)], wrt=[v["x"], v["w"]])


JOBS: dict[str, Callable[[Inputs], Job]] = {
    "gather_loop": partial(recurrence, gather=True),
    "array_loop": partial(recurrence, gather=False),
    "lstm": one_way,
    **{
        f.__name__: f
        for f in (
            bilstm,
            ctc_training,
            custom_cell,
            beam_search,
            sparse_step,
            word2vec,
            lookup,
            matmul,
            scalar_loop,
            gru_training,
            normed_lstm_training,
            attention_training,
            oscillators,
            transformer,
            transformer_training,
            convolutions,
            convolutions_training,
            embedding_bag,
            graph_convolution,
            softmax_loss,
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
