"""Starts `runnel serve` on loopback and calls it, for the tests and for bench/serving_speed.py."""

import contextlib
import functools
import http.client
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

ROOT = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
PATIENCE = 300  # Seconds. Only a hang takes that long.

PREDICT = "/tensorflow.serving.PredictionService/Predict"
METADATA = "/tensorflow.serving.PredictionService/GetModelMetadata"
STATUS = "/tensorflow.serving.ModelService/GetModelStatus"


def build_folder() -> Path:
    return Path(os.environ.get("RUNNEL_BUILD", ROOT / "build")).resolve()


@functools.cache
def messages() -> Any:
    """The module that protoc makes of serving.proto."""
    include = build_folder() / "include"
    sources = [
        *include.glob("runnel/io/proto/*.proto"),
        include / "runnel/tools/serve/serving.proto",
    ]
    with tempfile.TemporaryDirectory() as folder:
        protoc = os.environ.get("PROTOC", "protoc")
        subprocess.run([protoc, f"-I{include}", f"--python_out={folder}", *sources], check=True)
        sys.path.insert(0, folder)
        return importlib.import_module("runnel.tools.serve.serving_pb2")


def tensor(dtype: str, shape: list[int], **fields: Any) -> dict[str, Any]:
    """A TensorProto's fields."""
    return {"dtype": f"DT_{dtype}", "tensor_shape": {"dim": [{"size": n} for n in shape]}, **fields}


def floats(*values: float) -> dict[str, Any]:
    return tensor("FLOAT", [len(values)], float_val=values)


def predict_request(inputs: dict[str, Any], only: tuple[str, ...] = (), **spec: Any) -> bytes:
    request = messages().PredictRequest(
        model_spec={"name": "default", **spec},
        inputs=[{"key": key, "value": value} for key, value in inputs.items()],
        output_filter=only,
    )
    return bytes(request.SerializeToString())


def wait_until(condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The condition never held.")
        time.sleep(0.01)


def free_ports() -> list[int]:
    with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
        return [one.getsockname()[1], other.getsockname()[1]]


class Server:
    """A running server. Leaving its `with` block stops it, and requires a clean exit."""

    def __init__(self, *flags: str) -> None:
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        for _ in range(3):  # Another process may take a port first.
            self.port, self.rest_port = free_ports()
            ports = [f"--port={self.port}", f"--rest_api_port={self.rest_port}"]
            with open(self.log_file.name, "wb") as log:
                command = [str(build_folder() / "runnel"), "serve", *ports, *flags]
                self.process = subprocess.Popen(command, stderr=log)
            wait_until(lambda: "Serving gRPC" in self.log() or self.process.poll() is not None)
            if "Cannot listen" not in self.log():
                break
        if self.process.poll() is not None:
            raise RuntimeError(self.log())
        self.channel = self.new_channel()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()
        try:
            if "Stopping" not in self.log():
                self.process.terminate()
            if self.process.wait(PATIENCE) != 0:
                raise RuntimeError(f"Exit status {self.process.returncode}:\n{self.log()}")
        finally:
            self.process.kill()
            self.log_file.close()

    def log(self) -> str:
        return Path(self.log_file.name).read_text()

    def await_log(self, text: str) -> None:
        wait_until(lambda: text in self.log() or self.process.poll() is not None)
        assert text in self.log(), self.log()

    def _statistic(self, field: int) -> int:
        """Numbered as in proc(5)."""
        return int(Path(f"/proc/{self.process.pid}/stat").read_text().split()[field - 1])

    def cpu_seconds(self) -> float:
        return (self._statistic(14) + self._statistic(15)) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return self._statistic(24) * os.sysconf("SC_PAGESIZE")

    def new_channel(self) -> Any:
        """With a connection of its own."""
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(f"{HOST}:{self.port}", options)

    def call(self, method: str, request: bytes, **options: Any) -> bytes:
        return bytes(self.channel.unary_unary(method)(request, **{"timeout": PATIENCE, **options}))

    def predict(self, inputs: dict[str, Any], only: tuple[str, ...] = (), **spec: Any) -> Any:
        """The outputs' TensorProtos, by name."""
        reply = self.call(PREDICT, predict_request(inputs, only, **spec))
        return {e.key: e.value for e in messages().PredictResponse.FromString(reply).outputs}

    def new_http(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(HOST, self.rest_port, timeout=PATIENCE)

    def connect(self) -> socket.socket:
        return socket.create_connection((HOST, self.rest_port), PATIENCE)

    def get(self, path: str) -> tuple[int, str]:
        with contextlib.closing(self.new_http()) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def rest(self, route: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """GETs, or POSTs `body`, at /v1/models/ROUTE. Returns the status and the reply's JSON."""
        with contextlib.closing(self.new_http()) as connection:
            return exchange(connection, route, body, **headers)


def exchange(
    connection: http.client.HTTPConnection, route: str, body: Any = None, **headers: str
) -> tuple[int, Any]:
    connection.request(
        "GET" if body is None else "POST",
        f"/v1/models/{route}",
        json.dumps(body).encode() if isinstance(body, dict) else body,
        {name.replace("_", "-"): value for name, value in headers.items()},
    )
    return parse_reply(connection.getresponse())


def parse_reply(reply: http.client.HTTPResponse) -> tuple[int, Any]:
    with reply:
        assert reply.headers["Content-Type"] == "application/json", reply.headers
        return reply.status, json.loads(reply.read())


def read_reply(connection: socket.socket) -> tuple[int, Any]:
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return parse_reply(reply)
