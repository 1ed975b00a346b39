"""What the server's test cases share."""

import contextlib
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from serving import Server
from serving_models import assorted, write_version


class ServingCase(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def serve(self, *flags: str) -> Server:
        """Serves the test's folder until the test ends."""
        return self.enterContext(Server(f"--model_base_path={self.folder}", *flags))

    def serve_assorted(self, *flags: str) -> Server:
        write_version(self.folder, 1, assorted())
        return self.serve("--file_system_poll_wait_seconds=0", *flags)

    @contextlib.contextmanager
    def refused(self, code: str, pattern: str = "") -> Iterator[None]:
        with self.assertRaises(grpc.RpcError) as caught:
            yield
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        self.assertRegex(caught.exception.details(), pattern or "^")

    def assert_error(self, reply: tuple[int, Any], status: int, pattern: str) -> None:
        self.assertEqual(reply[0], status, reply)
        self.assertRegex(reply[1]["error"], pattern)
