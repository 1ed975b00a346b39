"""Limits, deadlines, slow clients and stopping."""

import contextlib
import gzip
import json
import select
import socket
import threading
import unittest
from collections.abc import Iterator
from typing import Any

import grpc
from serving import (
    PATIENCE,
    PREDICT,
    Server,
    floats,
    predict_request,
    read_reply,
    tensor,
    wait_until,
)
from serving_case import ServingCase

POST = b"POST /v1/models/default:predict HTTP/1.1\r\n"
ENDLESS = {"signature_name": "endless", "inputs": 1}


def post(body: Any) -> bytes:
    data = json.dumps(body).encode()
    return POST + b"Content-Length: %d\r\n\r\n" % len(data) + data


def endless_request() -> bytes:
    return predict_request({"x": tensor("FLOAT", [], float_val=[1])}, signature_name="endless")


@contextlib.contextmanager
def until_computing(server: Server) -> Iterator[None]:
    """Waits, after the block, for a run to be under way."""
    before = server.cpu_seconds()
    yield
    wait_until(lambda: server.cpu_seconds() > before + 0.2)


class Sizes(ServingCase):
    def test_requests(self) -> None:
        server = self.serve_assorted("--max_request_bytes=10000", "--max_json_depth=4")
        large = predict_request({"x": floats(*[0] * 3000)})
        with self.refused("RESOURCE_EXHAUSTED", "10000"):
            server.call(PREDICT, large)
        with self.refused("RESOURCE_EXHAUSTED", "Decompressed.*--max_request_bytes"):
            server.call(PREDICT, large, compression=grpc.Compression.Gzip)
        with self.refused("RESOURCE_EXHAUSTED", r"'x' .* \(1099511627776,\).*--max_request_bytes"):
            server.predict({"x": tensor("FLOAT", [2**40], float_val=[1])})
        repeated = tensor("FLOAT", [2000], float_val=[1])
        self.assertEqual(len(server.predict({"x": repeated})["y"].float_val), 2000)
        with self.refused("RESOURCE_EXHAUSTED", "'b'"):
            server.predict({"a": repeated, "b": repeated}, signature_name="add")

        route, fits = "default:predict", b'{"inputs": 1}'.ljust(10000)
        self.assertEqual(server.rest(route, fits), (200, {"outputs": 2}))
        for body in (fits + b" ", fits * 1000, iter([fits, b" "])):
            self.assert_error(server.rest(route, body), 413, "more than 10000 bytes")
        packed = gzip.compress(fits + b" ")
        self.assert_error(server.rest(route, packed, Content_Encoding="gzip"), 429, "Decompressed")
        self.assertEqual(server.rest(route, b'{"inputs": [[[1]]]}'), (200, {"outputs": [[[2]]]}))
        self.assert_error(server.rest(route, b'{"inputs": ' + b"[" * 9000), 400, "more than 4 deep")

    def test_runs_and_replies(self) -> None:
        server = self.serve_assorted("--max_run_bytes=1000000", "--max_reply_bytes=1000")
        for shape, pattern in [
            ([1000, 1000], "its limit is 1000000"),
            ([1000, 10], "--max_reply_bytes"),
            ([300, 1], "--max_reply_bytes"),
        ]:
            with self.refused("RESOURCE_EXHAUSTED", pattern):
                sizes = tensor("INT64", [2], int64_val=shape)
                server.predict({"shape": sizes}, signature_name="fill")
            reply = server.rest("default:predict", {"signature_name": "fill", "inputs": shape})
            self.assert_error(reply, 429, pattern)
        empty_lists = server.rest(
            "default:predict", {"signature_name": "fill", "inputs": [2**40, 0]}
        )
        self.assert_error(empty_lists, 429, "--max_reply_bytes")

    def test_malformed_http_ends_its_connection(self) -> None:
        server = self.serve_assorted("--max_request_bytes=1000")
        chunked = POST + b"Transfer-Encoding: chunked\r\n"
        for request, status, pattern in [
            (b"Hello\r\n\r\n", 400, "as HTTP"),
            (b"GET /" + b"a" * 100_000, 414, "path is too long"),
            (POST + b"A: b\r\n" * 20_000, 431, "headers have more than"),
            (POST + b"Content-Length: -1\r\n\r\n", 400, "one Content-Length"),
            (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 413, "more than 1000"),
            (chunked + b"Content-Length: 1\r\n\r\n", 400, "one Content-Length"),
            (chunked + b"\r\nzz\r\n", 400, "body as HTTP"),
            (chunked + b"\r\n1" + b" " * 100_000, 413, "more than 1000"),
            (b"PUT / HTTP/1.1\r\nContent-Length: 5\r\n\r\n", 404, "nothing at /"),
        ]:
            with self.subTest(request[:80]), server.connect() as connection:
                connection.sendall(request + post({"inputs": 1}))
                self.assert_error(read_reply(connection), status, pattern)
                self.assertEqual(connection.recv(1), b"")

    def test_requests_may_be_sent_ahead(self) -> None:
        with self.serve_assorted().connect() as connection:
            connection.sendall(post({"inputs": 1}) + POST + b"\r\n" + post({"inputs": 2}))
            connection.shutdown(socket.SHUT_WR)
            replies = b"".join(iter(lambda: connection.recv(4096), b""))
        self.assertRegex(replies, rb'(?s)"outputs": 2\.0.*not JSON.*"outputs": 4\.0')


class Time(ServingCase):
    """The servers have one worker, which answers again only if an endless run has stopped."""

    def assert_is_free(self, server: Server) -> None:
        self.assertEqual(list(server.predict({"x": floats(1)})["y"].float_val), [2])

    def test_grpc_deadline_and_cancellation(self) -> None:
        server = self.serve_assorted("--max_concurrent_requests=1")
        with self.refused("DEADLINE_EXCEEDED"):
            server.call(PREDICT, endless_request(), timeout=0.2)
        self.assert_is_free(server)
        with until_computing(server):
            call = server.channel.unary_unary(PREDICT).future(endless_request())
        call.cancel()
        self.assert_is_free(server)

    def test_rest_client_leaves(self) -> None:
        server = self.serve_assorted(
            "--max_concurrent_requests=1", "--rest_api_timeout_in_ms=1000000"
        )
        with server.connect() as connection, until_computing(server):
            connection.sendall(post(ENDLESS))
        self.assert_is_free(server)

    def test_rest_timeout(self) -> None:
        server = self.serve_assorted("--max_concurrent_requests=1", "--rest_api_timeout_in_ms=1000")
        with server.connect() as in_headers, server.connect() as in_body:
            in_headers.sendall(POST)
            in_body.sendall(post(ENDLESS)[:-1])
            self.assert_error(server.rest("default:predict", ENDLESS), 504, "within 1000 ms")
            self.assert_error(read_reply(in_headers), 408, "headers did not arrive")
            self.assert_error(read_reply(in_body), 408, "body did not arrive")
        self.assert_is_free(server)

    def test_rest_timeouts_are_counted(self) -> None:
        (self.folder / "monitoring").write_text("prometheus_config { enable: true path: '/m' }")
        server = self.serve_assorted(
            "--max_concurrent_requests=1",
            "--rest_api_timeout_in_ms=1000",
            f"--monitoring_config_file={self.folder}/monitoring",
        )
        # The first times out while it runs, and the second while it is queued.
        self.assertEqual(server.rest("default:predict", ENDLESS)[0], 504)
        with until_computing(server):
            running = server.channel.unary_unary(PREDICT).future(endless_request())
        self.assertEqual(server.rest("default:predict", {"inputs": 1})[0], 504)
        lines = server.get("/m")[1].replace(":tensorflow:serving:request_", "").splitlines()
        running.cancel()
        self.assertEqual(
            [line for line in lines if line.startswith("count")],
            [
                'count{model_name="",status="DEADLINE_EXCEEDED"} 1',
                'count{model_name="default",status="DEADLINE_EXCEEDED"} 1',
            ],
        )

    def test_queue(self) -> None:
        server = self.serve_assorted("--max_concurrent_requests=1", "--max_queued_requests=1")
        start = server.channel.unary_unary(PREDICT).future
        with until_computing(server):
            running = start(endless_request())
        calls = [start(endless_request(), PATIENCE) for _ in range(2)]
        wait_until(lambda: any(call.done() for call in calls))
        queued, turned_away = sorted(calls, key=lambda call: bool(call.done()))
        with self.refused("UNAVAILABLE", "busy.*--max_queued_requests"):
            turned_away.result()
        self.assert_error(server.rest("default:predict", {"inputs": 1}), 503, "busy")
        self.assertEqual(server.rest("default")[0], 200)

        def can_queue() -> bool:
            return bool(start(endless_request(), 0.2).code() == grpc.StatusCode.DEADLINE_EXCEEDED)

        # A call that is given up leaves the queue, although the worker is still busy.
        queued.cancel()
        wait_until(can_queue)
        running.cancel()

    def test_idle_clients_make_room(self) -> None:
        server = self.serve_assorted("--rest_api_max_connections=4")
        idle = [self.enterContext(server.connect()) for _ in range(4)]
        wait_until(lambda: server.rest("default")[0] == 200)
        self.assertEqual(select.select(idle, [], [], PATIENCE)[0][0].recv(1), b"")

    def test_busy_clients_do_not(self) -> None:
        server = self.serve_assorted("--rest_api_max_connections=1")
        with server.connect() as connection:
            with until_computing(server):
                connection.sendall(post(ENDLESS))
            self.assert_error(server.rest("default"), 503, "--rest_api_max_connections")


class Stopping(ServingCase):
    def test_requests_in_flight_are_answered(self) -> None:
        server = self.serve_assorted("--shutdown_timeout_seconds=1000")
        may_send = threading.Event()
        self.addCleanup(may_send.set)

        def late_request() -> Iterator[bytes]:
            may_send.wait()
            yield predict_request({"x": floats(1)})

        call = server.channel.stream_unary(PREDICT).future(late_request(), PATIENCE)
        health = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", PATIENCE)
        self.assertEqual(next(health), b"\x08\x01")  # SERVING
        expected = server.call(PREDICT, predict_request({"x": floats(1)}))
        request = post({"inputs": 1})
        with server.connect() as idle, server.connect() as connection:
            connection.sendall(request[:-1])
            server.process.terminate()
            server.await_log("Stopping")
            self.assertEqual(next(health), b"\x08\x02")  # NOT_SERVING
            with self.refused("UNAVAILABLE", "stopping"):
                server.predict({"x": floats(1)})
            self.assertEqual(idle.recv(1), b"")
            connection.sendall(request[-1:])
            self.assertEqual(read_reply(connection), (200, {"outputs": 2}))
        may_send.set()
        self.assertEqual(call.result(), expected)
        self.assertEqual(server.process.wait(PATIENCE), 0)

    def test_endless_runs_are_cut_short(self) -> None:
        server = self.serve_assorted("--shutdown_timeout_seconds=0")
        with server.connect() as unfinished, server.connect() as connection:
            unfinished.sendall(post({"inputs": 1})[:-1])
            with until_computing(server):
                connection.sendall(post(ENDLESS))
            call = server.channel.unary_unary(PREDICT).future(endless_request())
            server.predict({"x": floats(1)})
            server.process.terminate()
            self.assert_error(read_reply(connection), 503, "stopping")
            self.assert_error(read_reply(unfinished), 503, "stopping")
        self.assertEqual(server.process.wait(PATIENCE), 0)
        self.assertIn(call.code().name, ("UNAVAILABLE", "CANCELLED"))


if __name__ == "__main__":
    unittest.main()
