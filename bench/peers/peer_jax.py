"""The workloads in JAX, compiled by XLA. Compiling is not timed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from workloads import Inputs, Run, peer_main

Arrays = dict[str, jax.Array]


def compiled(function: Callable[[Arrays], Any], inputs: Inputs) -> Run:
    arrays, jitted = jax.device_put(inputs), jax.jit(function)
    return lambda: jax.block_until_ready(jitted(arrays))


def recurrence(v: Arrays, gather: bool) -> Any:
    def loss(x: Any, w: Any) -> Any:
        squashed = jnp.tanh(x)

        def step(h: Any, item: Any) -> Any:
            h = jnp.tanh((squashed[item] if gather else item) + h @ w)
            return h, h

        return lax.scan(step, jnp.zeros(x.shape[1:]), jnp.arange(len(x)) if gather else squashed)[
            1
        ].sum()

    return jax.grad(loss, (0, 1))(v["x"], v["w"])


def lstm(x: Any, w: Any, b: Any, reverse: bool) -> Any:
    depth, zeros = x.shape[2], jnp.zeros((x.shape[1], len(b) // 4))

    def step(state: Any, projected: Any) -> Any:
        i, f, g, o = jnp.split(projected + state[0] @ w[depth:], 4, 1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    return lax.scan(step, (zeros, zeros), x @ w[:depth] + b, reverse=reverse)[1]


def bilstm(v: Arrays) -> Any:
    y = v["x"]
    for layer in range(3):
        y = jnp.concatenate(
            [lstm(y, v[f"w{layer}{s}"], v[f"b{layer}{s}"], s == "b") for s in "fb"], 2
        )
    return [y]


def custom_cell(v: Arrays) -> Any:
    def step(s: Any, row: Any) -> Any:
        return jax.nn.silu(s @ v["w"] + v["b"]), jnp.tanh((row + s) @ v["w"] + v["b"])

    return [lax.scan(step, jnp.zeros(v["x"].shape[1:]), v["x"])[1]]


def lookup(v: Arrays) -> Any:
    return [v["table"][v["ids"]]]


def matmul(v: Arrays) -> Any:
    return [v["a"] @ v["b"]]


def scalar_loop(v: Arrays) -> Any:
    return [
        lax.fori_loop(
            0,
            v["n"],
            lambda _, x: lax.cond(x < 500, lambda: x * 0.999 + 1, lambda: x - 250),
            v["x"],
        )
    ]


def squares(forward: Callable[[Arrays], Any], v: Arrays, *wrt: str) -> Any:
    return jax.grad(lambda some: jnp.square(forward(v | dict(zip(wrt, some, strict=True)))).sum())(
        [v[name] for name in wrt]
    )


def normed(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def gru(v: Arrays) -> Any:
    def step(h: Any, projected: Any) -> Any:
        (xr, xz, xn), (hr, hz, hn) = jnp.split(projected, 3, 1), jnp.split(h @ v["u"], 3, 1)
        z = jax.nn.sigmoid(xz + hz)
        h = z * h + (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return h, h

    return lax.scan(step, jnp.zeros((v["x"].shape[1], len(v["u"]))), v["x"] @ v["w"])[1]


def normed_lstm(v: Arrays) -> Any:
    depth, zeros = v["x"].shape[2], jnp.zeros((v["x"].shape[1], v["w"].shape[1] // 4))

    def step(state: Any, projected: Any) -> Any:
        i, f, g, o = jnp.split(normed(projected + state[0] @ v["w"][depth:]), 4, 1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(normed(c))
        return (h, c), h

    return lax.scan(step, (zeros, zeros), v["x"] @ v["w"][:depth])[1]


def attend(v: Arrays) -> Any:
    keys = v["memory"] @ v["k"]

    def step(h: Any, row: Any) -> Any:
        share = jax.nn.softmax((jnp.tanh(keys + (h @ v["q"])[:, None]) * v["v"]).sum(2))
        h = jnp.tanh(jnp.concatenate([row, (share[:, None] @ v["memory"])[:, 0], h], 1) @ v["w"])
        return h, h

    return lax.scan(step, jnp.zeros(v["x"].shape[1:]), v["x"])[1]


def oscillators(inputs: Inputs) -> Run:
    def swing(v: Arrays) -> Any:
        def step(state: Any, _: None) -> Any:
            speed = 0.9999 * state[1] - 0.001 * v["k"] * jnp.tanh(state[0])
            return (state[0] + 0.001 * speed, speed), None

        return lax.scan(step, (v["p"], jnp.zeros_like(v["p"])), length=int(inputs["n"]))[0][0]

    return compiled(lambda v: squares(swing, v, "k"), inputs)


def encode(v: Arrays) -> Any:
    y = v["x"]
    for n in (0, 1):
        q, k, u = (
            p.reshape(*y.shape[:2], -1, 64) for p in jnp.split(normed(y) @ v[f"qkv{n}"], 3, 2)
        )
        y += jax.nn.dot_product_attention(q, k, u).reshape(y.shape) @ v[f"mix{n}"]
        y += jax.nn.relu(normed(y) @ v[f"up{n}"]) @ v[f"down{n}"]
    return y


def convolve(v: Arrays) -> Any:
    y = v["x"]
    for n in range(3):
        y = lax.conv_general_dilated(
            y, v[f"w{n}"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        y = jax.nn.relu(y + v[f"b{n}"])
        y = (
            lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            if n < 2
            else y
        )
    return y


def spread(v: Arrays) -> Any:
    rows, columns = v["indices"].T
    terms = (v["x"] @ v["w"])[columns] * v["values"][:, None]
    return jnp.tanh(jax.ops.segment_sum(terms, rows, len(v["x"]), indices_are_sorted=True))


def softmax_loss(v: Arrays) -> Any:
    def loss(x: Any, w: Any) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ w), v["labels"][:, None], 1).sum()

    return jax.grad(loss, (0, 1))(v["x"], v["w"])


FUNCTIONS: dict[str, Callable[[Arrays], Any]] = {
    "gather_loop": partial(recurrence, gather=True),
    "array_loop": partial(recurrence, gather=False),
    **{f.__name__: f for f in (bilstm, custom_cell, lookup, matmul, scalar_loop, softmax_loss)},
    "lstm": lambda v: [lstm(v["x"], v["w"], v["b"], False)],
    "gru_training": lambda v: squares(gru, v, "w", "u"),
    "normed_lstm_training": lambda v: squares(normed_lstm, v, "w"),
    "attention_training": lambda v: squares(attend, v, "memory", "q", "w"),
    "transformer": lambda v: [encode(v)],
    "transformer_training": lambda v: squares(
        encode, v, *(f"{k}{n}" for n in (0, 1) for k in ("qkv", "mix", "up", "down"))
    ),
    "convolutions": lambda v: [convolve(v)],
    "convolutions_training": lambda v: squares(convolve, v, "w0", "w1", "w2"),
    "embedding_bag": lambda v: [v["table"][v["ids"]].mean(1)],
    "graph_convolution": lambda v: squares(spread, v, "w"),
}
peer_main(
    {kind: partial(compiled, function) for kind, function in FUNCTIONS.items()}
    | {"oscillators": oscillators}
)
