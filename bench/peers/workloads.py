"""The workloads' inputs, and the timing loop that every peer shares."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Array = Any  # NumPy is not installed where the types are checked.
Inputs = dict[str, Array]
Run = Callable[[], Any]  # Gives a sequence of arrays.
Builder = Callable[[Inputs], Run]


def normal(seed: int, *shape: int, scale: float = 1.0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(scale)


def recurrence(steps: int) -> Inputs:
    """h = tanh(tanh(x)[t] + h @ w); the gradients of sum(h) over all steps, for x and w."""
    return {"x": normal(0, steps, 32, 64), "w": normal(1, 64, 64, scale=0.08)}


def lstm_weights(depth: int, units: int, layers: int) -> Inputs:
    """Each kernel is [input + units, 4 * units], with gates in the order i, f, g, o."""
    weights = {}
    for layer in range(layers):
        for n, side in enumerate("fb"):
            rows = (2 * units if layer else depth) + units
            weights[f"w{layer}{side}"] = normal(
                10 + 2 * layer + n, rows, 4 * units, scale=rows**-0.5
            )
            weights[f"b{layer}{side}"] = normal(20 + 2 * layer + n, 4 * units, scale=0.1)
    return weights


def bilstm(batch: int) -> Inputs:
    """Inference: three bidirectional LSTM layers of 100 units, 400 steps, constant weights."""
    return {"x": normal(0, 400, batch, 256), **lstm_weights(256, 100, 3)}


def ctc_training() -> Inputs:
    """The gradients of an embedding, a bidirectional LSTM of 128 units, a projection and CTC."""
    rng = np.random.default_rng(0)
    return {
        "ids": rng.integers(0, 30, (20, 64), np.int32),
        "labels": rng.integers(0, 39, (64, 7), np.int32),
        "table": normal(1, 30, 64),
        "out": normal(2, 256, 40, scale=0.06),
        **lstm_weights(64, 128, 1),
    }


def custom_cell() -> Inputs:
    """y = tanh((x[t] + s) @ w + b), s = swish(s @ w + b); 20 steps, batch 3, 100 units."""
    return {
        "x": normal(0, 20, 3, 100),
        "w": normal(1, 100, 100, scale=0.1),
        "b": normal(2, 100, scale=0.1),
    }


def beam_search(steps: int, batch: int, classes: int, width: int) -> Inputs:
    """The best path of a CTC beam search over mildly peaked logits."""
    logits = normal(0, steps, batch, classes, scale=3.0)
    logits[..., -1] += 3
    return {"logits": logits, "width": np.array(width)}


def lookup() -> Inputs:
    """100,000 rows of a table of 1,000,000 by 64."""
    return {
        "table": normal(0, 1_000_000, 64),
        "ids": np.random.default_rng(1).integers(0, 1_000_000, 100_000),
    }


def sparse_step() -> Inputs:
    """An Adagrad step on sum(table[ids] * target): 8,192 ids with repeats, in 1,000,000 rows."""
    return {
        "ids": np.random.default_rng(1).zipf(1.1, 8192) % 1_000_000,
        "target": normal(2, 8192, 64),
    }


def word2vec() -> Inputs:
    """A descent step of skip-gram on 1,024 pairs, each with 5 negative words of its own.

    Both tables have 1,000,000 rows, and start as `block` repeated.
    """
    words = np.random.default_rng(1).zipf(1.1, (1024, 7)) % 1_000_000
    return {
        "centres": words[:, 0].copy(),
        "contexts": words[:, 1].copy(),
        "negatives": words[:, 2:].copy(),
        "block": normal(2, 1000, 64, scale=0.1),
    }


def matmul() -> Inputs:
    return {"a": normal(0, 1024, 1024), "b": normal(1, 1024, 1024)}


def scalar_loop() -> Inputs:
    """100,000 iterations of x = x * 0.999 + 1 if x < 500, else x - 250."""
    return {"x": np.array(0, np.float32), "n": np.array(100_000, np.int32)}


def weights(**shapes: tuple[int, ...]) -> Inputs:
    """Weights scaled by their fan-in, which is all axes but the last."""
    return {
        name: normal(
            100 + n, *shape, scale=float(np.prod(shape[:-1]) if len(shape) > 1 else 100) ** -0.5
        )
        for n, (name, shape) in enumerate(shapes.items())
    }


def lstm(steps: int, batch: int, depth: int, units: int) -> Inputs:
    """Inference: one LSTM layer in one direction. Weights are constants."""
    return {
        "x": normal(0, steps, batch, depth),
        **weights(w=(depth + units, 4 * units), b=(4 * units,)),
    }


def gru_training(steps: int, batch: int, depth: int, units: int) -> Inputs:
    """A GRU with gates r, z, n, which resets after its product; the gradients for w and u."""
    return {
        "x": normal(0, steps, batch, depth),
        **weights(w=(depth, 3 * units), u=(units, 3 * units)),
    }


def normed_lstm_training(steps: int, batch: int, depth: int, units: int) -> Inputs:
    """An LSTM whose gates and cell are layer-normalised; the gradient of sum(h * h) for w."""
    return {"x": normal(0, steps, batch, depth), **weights(w=(depth + units, 4 * units))}


def attention_training(steps: int, batch: int, frames: int, units: int) -> Inputs:
    """A tanh decoder with additive attention over `memory`; the gradients for memory, q and w."""
    return {
        "x": normal(0, steps, batch, units),
        "memory": normal(1, batch, frames, units),
        **weights(k=(units, units), q=(units, units), v=(units,), w=(3 * units, units)),
    }


def transformer(batch: int, steps: int, width: int) -> Inputs:
    """Two pre-norm encoder layers with heads of 64 and a ReLU."""
    shapes = {
        "qkv": (width, 3 * width),
        "mix": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    return {
        "x": normal(0, batch, steps, width),
        **weights(**{f"{k}{n}": s for n in (0, 1) for k, s in shapes.items()}),
    }


def convolutions(batch: int, height: int, width: int, channels: int) -> Inputs:
    """Three 3 x 3 convolutions with bias and ReLU, and two 2 x 2 pools between them."""
    sizes = [1, channels, 2 * channels, 4 * channels]
    return {
        "x": normal(0, batch, height, width, 1),
        **weights(
            **{f"w{n}": (3, 3, *sizes[n : n + 2]) for n in range(3)},
            **{f"b{n}": (sizes[n + 1],) for n in range(3)},
        ),
    }


def embedding_bag(rows: int, width: int, bags: int, each: int) -> Inputs:
    """The mean of each bag's rows, by `embedding_lookup_sparse`."""
    return {
        "table": normal(0, rows, width),
        "ids": np.random.default_rng(1).integers(0, rows, (bags, each)),
    }


def graph_convolution(nodes: int, edges: int, width: int) -> Inputs:
    """y = tanh(A @ (x @ w)) for a sparse A in row order; the gradient of sum(y * y) for w."""
    flat = np.unique(np.random.default_rng(1).integers(0, nodes * nodes, edges))
    return {
        "indices": np.stack([flat // nodes, flat % nodes], 1),
        "values": normal(1, len(flat), scale=0.3),
        "x": normal(0, nodes, width),
        **weights(w=(width, width)),
    }


def softmax_loss(rows: int, depth: int, classes: int) -> Inputs:
    """A language model's output layer: the gradients of the summed cross entropy of x @ w."""
    return {
        "x": normal(0, rows, depth),
        "labels": np.random.default_rng(1).integers(0, classes, rows),
        **weights(w=(depth, classes)),
    }


def oscillators(steps: int, count: int) -> Inputs:
    """Damped pendulums in small steps; the gradient of the final sum(p * p) for the stiffness k."""
    return {
        "p": normal(0, count),
        "k": 1 + normal(1, count, scale=0.1),
        "n": np.array(steps, np.int32),
    }


# Name: (the builder that a peer offers for it, its inputs).
WORKLOADS: dict[str, tuple[str, Callable[[], Inputs]]] = {
    "gather_100": ("gather_loop", partial(recurrence, 100)),
    "gather_1000": ("gather_loop", partial(recurrence, 1000)),
    "array_100": ("array_loop", partial(recurrence, 100)),
    "array_1000": ("array_loop", partial(recurrence, 1000)),
    "custom_cell": ("custom_cell", custom_cell),
    "bilstm_batch_1": ("bilstm", partial(bilstm, 1)),
    "bilstm_batch_32": ("bilstm", partial(bilstm, 32)),
    "ctc_training": ("ctc_training", ctc_training),
    "beam_dna": ("beam_search", partial(beam_search, 400, 32, 5, 30)),
    "beam_text": ("beam_search", partial(beam_search, 100, 8, 80, 100)),
    "sparse_step": ("sparse_step", sparse_step),
    "word2vec": ("word2vec", word2vec),
    "lookup": ("lookup", lookup),
    "matmul_1024": ("matmul", matmul),
    "scalar_loop": ("scalar_loop", scalar_loop),
    "lstm_short": ("lstm", partial(lstm, 4, 1, 64, 128)),
    "lstm_512": ("lstm", partial(lstm, 100, 1, 256, 512)),
    "gru_training": ("gru_training", partial(gru_training, 50, 16, 96, 200)),
    "normed_lstm_training": ("normed_lstm_training", partial(normed_lstm_training, 60, 8, 48, 96)),
    "attention_training": ("attention_training", partial(attention_training, 30, 16, 40, 128)),
    "oscillators": ("oscillators", partial(oscillators, 10_000, 8)),
    "transformer": ("transformer", partial(transformer, 8, 128, 256)),
    "transformer_training": ("transformer_training", partial(transformer, 8, 128, 256)),
    "convolutions": ("convolutions", partial(convolutions, 16, 32, 128, 32)),
    "convolutions_training": ("convolutions_training", partial(convolutions, 16, 32, 128, 32)),
    "embedding_bag": ("embedding_bag", partial(embedding_bag, 200_000, 64, 4096, 20)),
    "graph_convolution": ("graph_convolution", partial(graph_convolution, 50_000, 500_000, 64)),
    "softmax_loss": ("softmax_loss", partial(softmax_loss, 1024, 128, 10_000)),
}


def recurrence_flops(steps: int) -> int:
    return 3 * 2 * steps * 32 * 64 * 64


def bilstm_flops(batch: int) -> int:
    return 2 * 2 * 400 * batch * (356 + 300 + 300) * 400


TRANSFORMER_FLOPS = 2 * 2 * 8 * 128 * (12 * 256 * 256 + 2 * 128 * 256)

# The multiplications and additions in the matmuls of the workloads that consist mostly of those.
MATMUL_FLOPS = {
    **{
        f"{way}_{steps}": recurrence_flops(steps)
        for way in ("gather", "array")
        for steps in (100, 1000)
    },
    "custom_cell": 2 * 2 * 20 * 3 * 100 * 100,
    "bilstm_batch_1": bilstm_flops(1),
    "bilstm_batch_32": bilstm_flops(32),
    "ctc_training": 3 * 2 * 20 * 64 * (2 * 192 * 512 + 256 * 40),
    "matmul_1024": 2 * 1024**3,
    "gru_training": 2 * 50 * 16 * (2 * 96 + 3 * 200) * 600,
    "transformer": TRANSFORMER_FLOPS,
    "transformer_training": 3 * TRANSFORMER_FLOPS,
    "convolutions": 2 * 16 * 9 * (32 * 128 * 32 + 16 * 64 * 32 * 64 + 8 * 32 * 64 * 128),
    "softmax_loss": 3 * 2 * 1024 * 128 * 10_000,
}


def agrees(got: Any, want: Array) -> bool:
    got = np.asarray(got)
    if got.shape != want.shape:
        return False
    if want.dtype.kind != "f":
        return bool((got == want).all())
    # Rounding can tip one ReLU in millions, which moves a few elements of a gradient a little more.
    error = np.abs(got - want)
    return bool(
        np.linalg.norm(error) <= 1e-3 * np.linalg.norm(want)
        and error.max() <= 1e-2 * np.abs(want).max()
    )


def median_seconds(run: Run, budget: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peer_main(builders: Mapping[str, Builder]) -> None:
    """A peer's command, PEER FOLDER SECONDS: checks and times the workload recorded in FOLDER."""
    folder, budget = Path(sys.argv[1]), float(sys.argv[2])
    kind, make_inputs = WORKLOADS[folder.name]
    if kind not in builders:
        print("{}")
        return
    run = builders[kind](make_inputs())
    expected = [np.load(f) for f in sorted(folder.glob("expected_*.npy"))]
    if not all(agrees(got, want) for got, want in zip(run(), expected, strict=True)):
        sys.exit(f"{folder.name}: the result differs from TensorFlow's")
    print(json.dumps({"seconds": median_seconds(run, budget)}))
