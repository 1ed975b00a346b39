"""Many clients at once, over both protocols, while versions come and go."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import grpc
from serving import PATIENCE, PREDICT, Server, exchange, floats, messages, predict_request
from serving_models import scaling, write_version

CLIENTS = 32
MALFORMED_EVERY = 8

# Sends some numbers, well formed or not. Returns the version that answered, and what it gave.
Send = Callable[[list[float], bool], tuple[int, list[float]]]


@contextlib.contextmanager
def grpc_client(server: Server) -> Iterator[Send]:
    def send(xs: list[float], is_malformed: bool) -> tuple[int, list[float]]:
        request = predict_request({"x": floats(*xs)})
        try:
            reply = method(request[:-3] if is_malformed else request, PATIENCE)
        except grpc.RpcError as error:
            assert is_malformed and error.code() == grpc.StatusCode.INVALID_ARGUMENT, error
            return 0, []
        response = messages().PredictResponse.FromString(reply)
        return response.model_spec.version.value, list(response.outputs[0].value.float_val)

    with server.new_channel() as channel:
        method = channel.unary_unary(PREDICT)
        yield send


@contextlib.contextmanager
def rest_client(server: Server) -> Iterator[Send]:
    def send(xs: list[float], is_malformed: bool) -> tuple[int, list[float]]:
        body = f'{{"instances": {xs}}}'.encode()
        status, reply = exchange(connection, "default:predict", body[:-3] if is_malformed else body)
        assert status == (400 if is_malformed else 200), reply
        ys = reply.get("predictions", [])
        return int(ys[0]) if ys else 0, ys  # The first number sent is 1.

    with contextlib.closing(server.new_http()) as connection:
        yield send


def run_client(send: Send, number: int, count: int, size: int) -> tuple[list[float], set[int]]:
    """Checks each answer. Returns the valid requests' seconds, and the versions that answered."""
    seconds, versions = [], {1}
    for i in range(count):
        xs = [1.0, float(number)] + [float(i % 1000)] * (size - 2)
        is_malformed = (i + number) % MALFORMED_EVERY == 0
        start = time.perf_counter()
        version, ys = send(xs, is_malformed)
        if is_malformed:
            assert not ys, ys
            continue
        seconds.append(time.perf_counter() - start)
        assert ys == [version * x for x in xs], (version, xs, ys)
        assert version >= max(versions), "An older version came back."
        versions.add(version)
    return seconds, versions


@dataclass
class Round:
    requests_per_second: float  # The malformed ones included.
    latencies: list[float]
    versions: set[int]
    resident_bytes: int


def run_round(server: Server, base_path: Path, count: int, size: int) -> Round:
    """Each client sends `count` requests of `size` floats. Version N must multiply by N."""

    def client(number: int) -> tuple[list[float], set[int]]:
        with (grpc_client if number % 2 else rest_client)(server) as send:
            return run_client(send, number, count, size)

    def swap_versions() -> None:
        old = max(int(folder.name) for folder in base_path.iterdir())
        write_version(base_path, old + 1, scaling(old + 1))
        server.await_log(f"Version {old} of 'default' is unloaded")
        shutil.rmtree(base_path / str(old))

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(CLIENTS)]
        swap_versions()
        while wait(clients, timeout=0.1).not_done:
            swap_versions()
    seconds = time.perf_counter() - start
    results = [each.result() for each in clients]
    return Round(
        CLIENTS * count / seconds,
        [latency for latencies, _ in results for latency in latencies],
        {version for _, versions in results for version in versions},
        server.resident_bytes(),
    )
