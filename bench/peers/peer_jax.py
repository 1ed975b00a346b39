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


FUNCTIONS: dict[str, Callable[[Arrays], Any]] = {
    "gather_loop": partial(recurrence, gather=True),
    "array_loop": partial(recurrence, gather=False),
    **{f.__name__: f for f in (bilstm, custom_cell, lookup, matmul, scalar_loop)},
}
peer_main({kind: partial(compiled, function) for kind, function in FUNCTIONS.items()})
