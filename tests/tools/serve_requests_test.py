"""What the server answers, over both protocols."""

import contextlib
import gzip
import json
import math
import struct
import unittest
import zlib
from typing import Any

import grpc
from serving import METADATA, PREDICT, STATUS, exchange, floats, messages, predict_request, tensor
from serving_case import ServingCase

SPARSE_PARTS = {
    "indices": tensor("INT64", [2, 2], int64_val=[0, 1, 2, 0]),
    "values": floats(5, 6),
    "dense_shape": tensor("INT64", [2], int64_val=[3, 2]),
}


def under(key: str, parts: dict[str, Any]) -> dict[str, Any]:
    return {f"{key}/{name}": part for name, part in parts.items()}


class Grpc(ServingCase):
    def assert_tensors(self, got: dict[str, Any], wanted: dict[str, Any]) -> None:
        self.assertEqual(got, {k: messages().TensorEntry(value=v).value for k, v in wanted.items()})

    def test_dense_tensors(self) -> None:
        server = self.serve_assorted()
        each = {
            "float": tensor("FLOAT", [2, 1], float_val=[0.5, math.inf]),
            "double": tensor("DOUBLE", [], double_val=[0.1]),
            "int32": tensor("INT32", [0, 3]),
            "int64": tensor("INT64", [1], int64_val=[-(2**63)]),
            "uint8": tensor("UINT8", [2], int_val=[0, 255]),
            "bool": tensor("BOOL", [2], bool_val=[True, False]),
            "string": tensor("STRING", [2], string_val=[b"", b"\xff\0"]),
        }
        self.assert_tensors(server.predict(each, signature_name="echo"), each)
        packed = tensor("FLOAT", [2], tensor_content=struct.pack("<2f", 1, 2))
        self.assert_tensors(server.predict({"x": packed}), {"y": floats(2, 4)})
        short = tensor("FLOAT", [3], float_val=[1, 2])
        self.assert_tensors(server.predict({"x": short}), {"y": floats(2, 4, 4)})
        by_default = server.predict({"a": floats(1)}, ("sum",), signature_name="add")
        self.assert_tensors(by_default, {"sum": floats(11)})

        many = predict_request({"x": floats(*[1] * 1000)})
        for compression in (grpc.Compression.Gzip, grpc.Compression.Deflate):
            reply = server.call(PREDICT, many, compression=compression)
            response = messages().PredictResponse.FromString(reply)
            self.assertEqual(list(response.outputs[0].value.float_val), [2] * 1000)
        spec = {"name": "default", "version": {"value": 1}, "signature_name": "serving_default"}
        self.assertEqual(response.model_spec, messages().ModelSpec(**spec))

    def test_sparse_output_has_three_parts_and_a_wrong_key_gets_the_right_ones(self) -> None:
        """tensorflow/serving#1100."""
        server = self.serve_assorted()
        inputs, outputs = under("in", SPARSE_PARTS), under("out", SPARSE_PARTS)
        self.assert_tensors(server.predict(inputs, signature_name="sparse"), outputs)
        self.assert_tensors(server.predict(inputs, ("out",), signature_name="sparse"), outputs)
        one = server.predict(inputs, ("out/values",), signature_name="sparse")
        self.assert_tensors(one, {"out/values": floats(5, 6)})
        every_name = "".join(f"(?=.*'{name}')" for name in inputs)
        for key, start in (("ni", "no input 'ni'"), ("in", "'in' is not dense")):
            with self.refused("INVALID_ARGUMENT", start + every_name):
                server.predict({key: floats(1)}, signature_name="sparse")
        with self.refused("INVALID_ARGUMENT", r"'in': A SparseTensor needs .*\(2, 2\), \(1,\)"):
            server.predict(inputs | {"in/values": floats(5)}, signature_name="sparse")
        del inputs["in/indices"]
        with self.refused("INVALID_ARGUMENT", "'in/indices' is missing. It is int64"):
            server.predict(inputs, signature_name="sparse")

        ragged = {"values": floats(5, 6), "row_splits_0": tensor("INT32", [3], int_val=[0, 0, 2])}
        got = server.predict(under("in", ragged), signature_name="ragged")
        self.assert_tensors(got, under("out", ragged))
        with self.refused("INVALID_ARGUMENT", "'in': A RaggedTensor's row splits .* 0 to 1"):
            server.predict(under("in", ragged | {"values": floats(5)}), signature_name="ragged")

    def test_refusals(self) -> None:
        server = self.serve_assorted()
        x = {"x": floats(1)}
        for bad, pattern in [
            (tensor("HALF", [1]), "'x' must be DT_FLOAT, but is DT_HALF"),
            (tensor("FLOAT", [-1]), "'x': .* must be known"),
            (tensor("FLOAT", [1] * 9), "'x': .* rank 9"),
            (tensor("FLOAT", [2**40, 2**40]), "'x': .* too large"),
            (tensor("FLOAT", [2], tensor_content=b"1234"), "'x': .* has 4 bytes"),
        ]:
            with self.refused("INVALID_ARGUMENT", pattern):
                server.predict({"x": bad})
        with self.refused("INVALID_ARGUMENT", r"'matrix' has shape \(1, 3\).* \(None, 2\)"):
            server.predict({"matrix": tensor("FLOAT", [1, 3])}, signature_name="square")
        with self.refused("INVALID_ARGUMENT", "output_filter has 'z'.*'y'"):
            server.predict(x, ("z",))
        with self.refused("INVALID_ARGUMENT", "no input 'éé.* ... .*éé'. The choices are 'x'"):
            server.predict({"é" * 100_000: floats(1)})
        with self.refused("INVALID_ARGUMENT", "not a well-formed PredictRequest"):
            server.call(PREDICT, b"\n\xff")
        with self.refused("INVALID_ARGUMENT", "names no model.*'default'"):
            server.call(PREDICT, b"")
        with self.refused("NOT_FOUND", "no model 'other'.*'default'"):
            server.predict(x, name="other")
        with self.refused("NOT_FOUND", "Version 0 of 'default' is not being served.*'1'"):
            server.predict(x, version={})
        with self.refused("FAILED_PRECONDITION", "no signature 'ecko'.*'echo'"):
            server.predict(x, signature_name="ecko")
        with self.refused("UNIMPLEMENTED", "no authentication"):
            server.call("/tensorflow.serving.ModelService/HandleReloadConfigRequest", b"")

        self.assertRegex(server.log(), "'partly_supported'.*Frobnicate")
        with self.refused("UNIMPLEMENTED", "Frobnicate"):
            server.predict(x, signature_name="partly_supported")
        rest = server.predict(x, ("y",), signature_name="partly_supported")
        self.assert_tensors(rest, {"y": floats(2)})

    def test_status_metadata_and_health(self) -> None:
        server, pb = self.serve_assorted(), messages()
        request = pb.GetModelMetadataRequest(model_spec={"name": "default"})
        listed = [{"version": 1, "state": "AVAILABLE", "status": {}}]
        self.assertEqual(
            pb.GetModelStatusResponse.FromString(server.call(STATUS, request.SerializeToString())),
            pb.GetModelStatusResponse(model_version_status=listed),
        )
        with self.refused("INVALID_ARGUMENT", "must be 'signature_def'"):
            server.call(METADATA, request.SerializeToString())
        request.metadata_field.append("signature_def")
        reply = server.call(METADATA, request.SerializeToString())
        packed = pb.GetModelMetadataResponse.FromString(reply).metadata[0].value
        self.assertEqual(packed.type_url, "type.googleapis.com/tensorflow.serving.SignatureDefMap")
        saved = {e.key: e.value for e in pb.SignatureDefMap.FromString(packed.value).signature_def}
        self.assertEqual(saved["sparse"].outputs[0].value.coo_sparse.values_tensor_name, "values:0")
        self.assertEqual(server.call("/grpc.health.v1.Health/Check", b""), b"\x08\x01")  # SERVING


class Rest(ServingCase):
    def test_forms(self) -> None:
        server = self.serve_assorted()
        sparse = {"indices": [[0, 1]], "values": [5], "dense_shape": [3, 2]}
        empty = {"indices": [], "values": [], "dense_shape": [3, 2]}
        ragged = {"values": [5, 6], "row_splits_0": [0, 0, 2]}
        each = {"float": [[0.5]], "double": 0.1, "int32": [[], []], "int64": [2**63 - 1]}
        each |= {"uint8": [255], "bool": [True], "string": ['é"\n\0 NaN null']}
        rows = [{"a": [1, 2], "b": [3, 4]}, {"b": [0, 0], "a": [5, 6]}]
        hello, not_text = {"b64": "aGk="}, {"b64": "/w=="}
        cases: list[tuple[str, str, Any, Any]] = [
            ("", "instances", [[1], [2]], [[2], [4]]),
            ("", "instances", [{"x": 1}, {"x": 2}], [2, 4]),
            (
                "add",
                "instances",
                rows,
                [{"a": [1, 2], "sum": [4, 6]}, {"a": [5, 6], "sum": [5, 6]}],
            ),
            ("", "inputs", 3, 6),
            ("", "inputs", {"x": 3, "request_id": "abc"}, 6),
            ("", "inputs", {"x": [math.inf, -math.inf]}, [math.inf, -math.inf]),
            ("add", "inputs", {"a": 1}, {"a": 1, "sum": 11}),
            ("echo", "inputs", each, each),
            ("text", "inputs", hello, {"text": "hi", "text_bytes": hello}),
            ("text", "instances", [not_text], [{"text": not_text, "text_bytes": not_text}]),
            ("sparse", "inputs", under("in", sparse), under("out", sparse)),
            ("sparse", "inputs", under("in", empty), under("out", empty)),
            ("ragged", "inputs", under("in", ragged), under("out", ragged)),
        ]
        with contextlib.closing(server.new_http()) as connection:
            for name, form, given, wanted in cases:
                reply = exchange(
                    connection, "default:predict", {"signature_name": name, form: given}
                )
                key = "outputs" if form == "inputs" else "predictions"
                self.assertEqual(reply, (200, {key: wanted}))
        _, reply_json = server.rest(
            "default/Versions/1:Predict", b'{"a": null, "inputs": [NaN, 1, -Inf]}'
        )
        self.assertEqual(json.dumps(reply_json), '{"outputs": [NaN, 2.0, -Infinity]}')
        no_rows = {"signature_name": "transpose", "inputs": []}
        self.assertEqual(server.rest("default:predict", no_rows), (200, {"outputs": [[], []]}))

    def test_headers_do_not_change_the_answer(self) -> None:
        server = self.serve_assorted()
        body = json.dumps({"inputs": [1] * 5000}).encode()
        cases: list[tuple[Any, dict[str, str]]] = [
            (body, {"Content_Type": "application/x-www-form-urlencoded"}),
            (body, {"Content_Type": "multipart/form-data", "Accept_Encoding": "br, gzip"}),
            (body, {"Range": "bytes=" + "0-," * 2000 + "0-", "Expect": "100-continue"}),
            (body, {"Authorization": "a" * 9000, "Cookie": "b" * 30_000}),
            (gzip.compress(body), {"Content_Encoding": "gzip"}),
            (zlib.compress(body), {"Content_Encoding": "deflate"}),
            (iter([body[:9], body[9:]]), {}),  # In chunks.
        ]
        for sent, headers in cases:
            reply = server.rest("default:predict", sent, **headers)
            self.assertEqual(reply, (200, {"outputs": [2] * 5000}))

    def test_refusals(self) -> None:
        server = self.serve_assorted()
        add, text = b'{"signature_name": "add", ', b'{"signature_name": "text", '
        for body, pattern in [
            (b"", "not JSON"),
            (b'{"inputs": [1', "not JSON.*column 14"),
            (b'{"inputs": 1}\0 2', "not JSON"),
            (b'{"inputs": "\xff"}', "not JSON"),
            (b"[1]", "must be an object, but is a list"),
            (b"{}", "has neither"),
            (b'{"inputs": 1, "instances": [1]}', "has both"),
            (b'{"inputs": 1, "inputs": 2}', 'key "inputs" twice'),
            (b'{"inputs": 1, "signature_name": 2}', "must be a string, but is 2"),
            (b'{"inputs": 1, "signature_name": "\\"<b>\\n"}', "no signature '\"<b>\n'"),
            (b'{"inputs": [[1], [2, 3]]}', "'x': The lists are uneven"),
            (b'{"inputs": [NaN, null]}', "'x': Expected float32, but got null"),
            (b'{"inputs": 1e39}', "'x': .* out of range for float32"),
            (b'{"inputs": {"z": 1}}', "no input 'z'. The choices are 'x'"),
            (b'{"instances": []}', "is empty"),
            (b'{"instances": {"x": 1}}', "must be a list, but is an object"),
            (text + b'"inputs": NaN}', "'text': Expected string, but got NaN"),
            (text + b'"inputs": {"b64": "?"}}', "not base64"),
            (add + b'"inputs": [1]}', r"2 inputs \(a, b\)"),
            (add + b'"instances": [{"a": 1}, 2]}', "Instance 1 is 2"),
            (add + b'"instances": [{"a": 1}, {"a": 1, "b": 1}]}', "Instance 1 has the input 'b'"),
            (add + b'"instances": [{"a": 1, "b": 1}, {"a": 1}]}', "Instance 1 lacks 'b'"),
            (add + b'"instances": [{"a": [1], "b": 1}, {"a": [1, 2], "b": 1}]}', "'a': .*uneven"),
            (b'{"signature_name": "sparse", "instances": [1]}', "'in' is sparse .* column form"),
        ]:
            with self.subTest(body):
                self.assert_error(server.rest("default:predict", body), 400, pattern)
        self.assert_error(server.rest("a" * 9000), 414, "path is too long")
        self.assert_error(server.rest("default:predict"), 400, "Cannot GET .* POST MODEL:predict")
        self.assert_error(server.rest("default", b"{}"), 400, "Cannot POST")
        self.assert_error(server.rest("default/versions/one"), 400, "'one' is no number")
        self.assert_error(server.rest("default/versions/2"), 404, "has no version 2")
        self.assert_error(server.rest("%0d%0aA:%20%ff"), 404, "no model '\r\nA: \ufffd'")
        cut = gzip.compress(b'{"inputs": 1}')[:-1]
        self.assert_error(
            server.rest("default:predict", cut, Content_Encoding="gzip"), 400, "whole"
        )
        self.assert_error(server.rest("default:predict", b"{}", Content_Encoding="br"), 415, "'br'")

    def test_status_and_metadata(self) -> None:
        server = self.serve_assorted()
        fine = {"error_code": "OK", "error_message": ""}
        listed = [{"version": "1", "state": "AVAILABLE", "status": fine}]
        self.assertEqual(server.rest("default?a=b"), (200, {"model_version_status": listed}))
        _, reply = server.rest("default/versions/1/metadata")
        spec = {"name": "default", "signature_name": "", "version": "1"}
        self.assertEqual(reply["model_spec"], spec)
        saved = reply["metadata"]["signature_def"]["signature_def"]
        self.assertEqual(saved["add"]["defaults"], {"b": {"dtype": "DT_FLOAT", "float_val": [10]}})
        shape = {"dim": [], "unknown_rank": False}
        self.assertEqual(
            saved["ragged"]["outputs"]["out"]["composite_tensor"]["components"][1],
            {"name": "int32:0", "dtype": "DT_INVALID", "tensor_shape": shape},
        )


if __name__ == "__main__":
    unittest.main()
