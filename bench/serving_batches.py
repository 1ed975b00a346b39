#!/usr/bin/env python3
"""Measures `runnel serve` with and without batching, on an LSTM, and compares every answer.

usage: /usr/bin/python3 bench/serving_batches.py     (needs grpcio, protobuf and protoc)

The environment variable RUNNEL_BUILD names the build folder, if it is not build/.
"""

import math
import random
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "tools"))

from serving import PATIENCE, PREDICT, Server, messages, predict_request, tensor  # noqa: E402
from serving_models import (  # noqa: E402
    constant,
    node,
    placeholder,
    saved_model,
    signature,
    write_version,
)

UNITS, STEPS, FEATURES = 512, 100, 64
CLIENTS, REQUESTS_EACH = 32, 50
PARAMETERS = "max_batch_size { value: 32 } batch_timeout_micros { value: 30000 }"


def uniform(count: int, bound: float) -> list[float]:
    return [round(random.uniform(-bound, bound), 4) for _ in range(count)]


def lstm() -> str:
    """From (batch, steps, features) to the last output."""
    rows = FEATURES + UNITS
    graph = placeholder(
        "x", "float", f"dim {{ size: -1 }} dim {{ size: {STEPS} }} dim {{ size: {FEATURES} }}"
    )
    graph += constant("w", "FLOAT", "float_val", uniform(rows * 4 * UNITS, 0.05), rows, 4 * UNITS)
    graph += constant("b", "FLOAT", "float_val", [0], 4 * UNITS)
    graph += constant("no_peep", "FLOAT", "float_val", [0], UNITS)
    graph += constant("no_state", "FLOAT", "float_val", [0], FEATURES, UNITS)
    graph += constant("steps", "INT64", "int64_val", [STEPS])
    graph += constant("order", "INT32", "int_val", [1, 0, 2], 3)
    graph += constant("first", "INT32", "int_val", [0]) + constant(
        "last", "INT32", "int_val", [STEPS - 1]
    )
    graph += node("by_step", "Transpose", "x", "order")
    graph += node("start", "GatherV2", "by_step", "first", "first") + node(
        "zeros", "MatMul", "start", "no_state"
    )
    graph += node(
        "lstm", "BlockLSTMV2", "steps", "by_step", "zeros", "zeros", "w", *["no_peep"] * 3, "b"
    )
    graph += node("y", "GatherV2", "lstm:6", "last", "first")
    return saved_model(graph, signature("serving_default", {"x": "x"}, {"y": "y"}))


def measure(server: Server, requests: list[bytes]) -> tuple[float, list[list[float]]]:
    """The requests a second, and each client's answers end to end."""

    def client(request: bytes) -> list[bytes]:
        with server.new_channel() as channel:
            return [channel.unary_unary(PREDICT)(request, PATIENCE) for _ in range(REQUESTS_EACH)]

    server.call(PREDICT, requests[0])
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        replies = list(pool.map(client, requests))
    rate = CLIENTS * REQUESTS_EACH / (time.perf_counter() - start)
    parse = messages().PredictResponse.FromString
    return rate, [[y for r in own for y in parse(r).outputs[0].value.float_val] for own in replies]


def main() -> None:
    random.seed(0)
    size = STEPS * FEATURES
    sequences = [struct.pack(f"<{size}f", *uniform(size, 1)) for _ in range(CLIENTS)]
    shape = [1, STEPS, FEATURES]
    requests = [predict_request({"x": tensor("FLOAT", shape, tensor_content=x)}) for x in sequences]
    with tempfile.TemporaryDirectory() as folder:
        write_version(Path(folder), 1, lstm())
        (Path(folder) / "parameters").write_text(PARAMETERS)
        with Server(f"--model_base_path={folder}") as server:
            alone, wanted = measure(server, requests)
        flags = ["--enable_batching", f"--batching_parameters_file={folder}/parameters"]
        with Server(f"--model_base_path={folder}", *flags) as server:
            batched, answers = measure(server, requests)
    for own, own_wanted in zip(answers, wanted, strict=True):
        assert all(math.isclose(a, b, abs_tol=1e-5) for a, b in zip(own, own_wanted, strict=True))
    print(f"Requests a second: {alone:.0f} alone, {batched:.0f} in batches: {batched / alone:.2f}x")


if __name__ == "__main__":
    main()
