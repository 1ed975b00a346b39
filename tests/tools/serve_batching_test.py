"""Requests that run together, and get what they would have got alone."""

import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from serving import PREDICT, Server, floats, predict_request
from serving_case import ServingCase
from serving_models import assorted, for_batches, write_version

# A batch runs only once it is full, so each test decides what is in it.
FULL_AT_THREE = "max_batch_size { value: 3 } batch_timeout_micros { value: 60000000 } "


class Batching(ServingCase):
    def serve_batches(self, parameters: str, model: str = "") -> Server:
        write_version(self.folder, 1, model or for_batches())
        (self.folder / "parameters").write_text(parameters)
        return self.serve(
            "--enable_batching", f"--batching_parameters_file={self.folder}/parameters"
        )

    def together(self, server: Server, signature: str, *requests: dict[str, Any]) -> list[Any]:
        """Each request's outputs, or else its error."""

        def send(inputs: dict[str, Any]) -> Any:
            _, reply = server.rest(
                "default:predict", {"signature_name": signature, "inputs": inputs}
            )
            return reply.get("outputs", reply)

        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(send, requests))

    def test_dense_rows(self) -> None:
        server = self.serve_batches(FULL_AT_THREE + "allowed_batch_sizes: [1, 3]")
        self.assertIn("allowed_batch_sizes has no effect", server.log())
        self.assertEqual(
            self.together(server, "", {"ids": [2]}, {"ids": [0, 1]}),
            [{"found": [12], "rows": [3]}, {"found": [10, 11], "rows": [3, 3]}],
        )
        (large,) = self.together(server, "", {"ids": [0] * 4})
        self.assertEqual(large["rows"], [4] * 4)

    def test_lengths_mix_only_with_padding(self) -> None:
        short, long = {"ids": [[1]]}, {"ids": [[2, 2]]}
        server = self.serve_batches(FULL_AT_THREE)
        replies = self.together(server, "", *[short, long] * 3)
        self.assertEqual([reply["found"] for reply in replies], [[[11]], [[12, 12]]] * 3)
        (self.folder / "1").rename(self.folder / "old")
        server = self.serve_batches(FULL_AT_THREE + "pad_variable_length_inputs: true")
        replies = self.together(server, "", short, long, short)
        self.assertEqual(
            [reply["found"] for reply in replies], [[[11, 10]], [[12, 12]], [[11, 10]]]
        )

    def test_sparse_and_ragged(self) -> None:
        server = self.serve_batches(FULL_AT_THREE)
        sparse: list[dict[str, Any]] = [
            {"indices": [[0, 3]], "values": [5], "dense_shape": [1, 9]},
            {"indices": [[1, 0], [1, 2]], "values": [6, 7], "dense_shape": [2, 9]},
        ]
        ragged: list[dict[str, Any]] = [
            {"values": [], "row_splits_0": [0, 0]},
            {"values": [6, 7, 8], "row_splits_0": [0, 1, 3]},
        ]
        for signature, values in (("sparse", sparse), ("ragged", ragged)):
            requests = [
                {f"in/{name}": part for name, part in value.items()} | {"ids": [0] * rows}
                for rows, value in enumerate(values, 1)
            ]
            wanted = [
                {f"out/{name}": part for name, part in value.items()} | {"rows": [3] * rows}
                for rows, value in enumerate(values, 1)
            ]
            self.assertEqual(self.together(server, signature, *requests), wanted)

        one, two = self.together(
            server, "split", {"ids": [0], "text": ["a"]}, {"ids": [0, 0], "text": ["b", "c d e"]}
        )
        self.assertEqual((one["words/dense_shape"], one["rows"]), ([1, 1], [3]))
        self.assertEqual((two["words/dense_shape"], two["words/values"]), ([2, 3], list("bcde")))

        # An index past the request's own rows must not reach a neighbour.
        stray = {"ids": [0], "in/indices": [[1, 0]], "in/values": [5], "in/dense_shape": [1, 9]}
        self.assertEqual(self.together(server, "sparse", stray)[0]["rows"], [1])

    def test_a_failed_batch_runs_one_by_one(self) -> None:
        server = self.serve_batches(FULL_AT_THREE)
        good, bad, other = self.together(server, "", {"ids": [1]}, {"ids": [7]}, {"ids": [2]})
        self.assertEqual((good["found"], other["found"]), ([11], [12]))
        self.assertRegex(bad["error"], r"indices\[0\] = 7")
        replies = self.together(server, "no_rows", {"ids": [1]}, {"ids": [1, 1]})
        self.assertEqual([reply["count"] for reply in replies], [1, 2])

    def test_deadlines_hold(self) -> None:
        server = self.serve_batches(FULL_AT_THREE, assorted())
        with self.refused("DEADLINE_EXCEEDED"):
            server.call(PREDICT, predict_request({"x": floats(1)}), timeout=0.05)
        # Nothing is left waiting: the server stops at once, and with status 0.
        self.assertEqual(server.rest("default:predict", {"inputs": 1}), (200, {"outputs": 2}))


if __name__ == "__main__":
    unittest.main()
