#!/usr/bin/env python3
"""Measures `runnel serve` on a model that multiplies by a constant, and checks every answer.

usage: /usr/bin/python3 bench/serving_speed.py     (needs grpcio, protobuf and protoc)

The environment variable RUNNEL_BUILD names the build folder, if it is not build/.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "tools"))

from serving import Server  # noqa: E402
from serving_load import CLIENTS, grpc_client, rest_client, run_client, run_round  # noqa: E402
from serving_models import scaling, write_version  # noqa: E402

FLOATS = 4
LONE_REQUESTS = 4000
ROUNDS = 5
REQUESTS_IN_ROUND = 200


def describe(latencies: list[float]) -> str:
    percentiles = statistics.quantiles(latencies, n=100)
    return f"median {percentiles[49] * 1e3:.2f} ms, 99th percentile {percentiles[98] * 1e3:.2f} ms"


def measure(server: Server, base_path: Path) -> None:
    for name, client in (("gRPC", grpc_client), ("REST", rest_client)):
        with client(server) as send:
            latencies, _ = run_client(send, 1, LONE_REQUESTS, FLOATS)
        rate = len(latencies) / sum(latencies)
        print(f"One {name} client: {rate:.0f} requests a second, {describe(latencies)}")

    cpu_before = server.cpu_seconds()
    rounds = [run_round(server, base_path, REQUESTS_IN_ROUND, FLOATS) for _ in range(ROUNDS)]
    requests = ROUNDS * CLIENTS * REQUESTS_IN_ROUND
    rate = statistics.harmonic_mean([each.requests_per_second for each in rounds])
    latencies = [latency for each in rounds for latency in each.latencies]
    print(f"{CLIENTS} clients: {rate:.0f} requests a second, {describe(latencies)}")
    print(f"  {requests} requests, {max(rounds[-1].versions)} versions")
    print(
        f"  Server's CPU: {(server.cpu_seconds() - cpu_before) / requests * 1e6:.0f} µs a request"
    )
    print("  Resident MB after each round:", *(f"{r.resident_bytes / 1e6:.1f}" for r in rounds))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_version(Path(folder), 1, scaling(1))
        with Server(f"--model_base_path={folder}", "--file_system_poll_wait_seconds=0.1") as server:
            measure(server, Path(folder))


if __name__ == "__main__":
    main()
