"""Bad pushes under load, examples, metrics and health."""

import contextlib
import struct
import threading
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from serving import PATIENCE, PREDICT, Server, floats, messages, predict_request, wait_until
from serving_case import ServingCase
from serving_models import (
    SCALING,
    from_examples,
    node,
    saved_model,
    scaling,
    scaling_graph,
    signature,
    tf_record,
    write_version,
)

FAST = "--file_system_poll_wait_seconds=0.02"
UNSUPPORTED = saved_model(
    scaling_graph(5) + node("odd", "Frobnicate", "x"),
    signature("serving_default", {"x": "x"}, {"y": "odd"}) + SCALING.replace("serving_", "not_"),
)


def warm_up(key: str) -> bytes:
    request = messages().PredictRequest.FromString(predict_request({key: floats(1)}))
    return tf_record(messages().PredictionLog(predict_log={"request": request}).SerializeToString())


def reasons(server: Server) -> dict[str, str]:
    listed = server.rest("default")[1]["model_version_status"]
    return {each["version"]: each["status"]["error_message"] for each in listed}


@contextlib.contextmanager
def under_load(server: Server, label: str = "") -> Iterator[set[float]]:
    """Collects the answers for x = 1. Any failed request fails the test."""
    answers: set[float] = set()
    is_over = threading.Event()
    route = f"default/labels/{label}:predict" if label else "default:predict"

    def client(number: int) -> None:
        while not is_over.wait(0.002):
            if number % 2:
                answers.add(server.rest(route, {"inputs": 1})[1]["outputs"])
            else:
                answers.update(server.predict({"x": floats(1)}, version_label=label)["y"].float_val)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, number) for number in range(4)]
        try:
            yield answers
        finally:
            is_over.set()
        for each in clients:
            each.result()


class BadPushes(ServingCase):
    def test_versions(self) -> None:
        write_version(self.folder, 1, scaling(1))
        server = self.serve(FAST)
        pushes = [
            ("broken", b"", "saved_model.pbtxt, line 1"),
            (UNSUPPORTED, b"", "serving_default.*Frobnicate"),
            (scaling(4), warm_up("x") + warm_up("z"), "Warm-up request 2 .* no input 'z'"),
            (scaling(5), warm_up("x")[:-1] + b"?", "Warm-up request 1 .* checksum"),
        ]
        with under_load(server) as answers:
            for version, (model, requests, reason) in enumerate(pushes, 2):
                write_version(self.folder, version, model, requests)
                server.await_log(f"Version {version} of 'default' cannot be loaded")
                wait_until(lambda: all(text for v, text in reasons(server).items() if v != "1"))
                self.assertRegex(reasons(server)[str(version)], f"(?s){reason}")
                self.assertRegex(server.log(), reason)
            write_version(self.folder, 9, scaling(9), warm_up("x"))
            wait_until(lambda: 9 in answers)
        self.assertEqual(answers, {1, 9})
        self.assertNotIn(r"\n", server.log())

    def test_a_restart_chooses_the_same(self) -> None:
        write_version(self.folder, 2, UNSUPPORTED)
        alone = self.serve("--file_system_poll_wait_seconds=0")
        other = alone.predict({"x": floats(1)}, signature_name="not_default")
        self.assertEqual(other["y"].float_val, [5])
        write_version(self.folder, 1, scaling(1))
        write_version(self.folder, 3, scaling(3), warm_up("z"))
        self.assertEqual(self.serve().predict({"x": floats(1)})["y"].float_val, [1])
        cold = self.serve("--enable_model_warmup=false")
        self.assertEqual(cold.predict({"x": floats(1)})["y"].float_val, [3])

    def test_labels(self) -> None:
        write_version(self.folder, 1, scaling(1))
        path = self.folder / "config"

        def point_at(version: int) -> None:
            path.with_suffix(".new").write_text(f"""model_config_list {{ config {{
                name: 'default' base_path: '{self.folder}' model_type: TENSORFLOW
                logging_config {{ sampling_config {{ sampling_rate: 0.1 }} }}
                model_version_policy {{ specific {{ versions: {version} }} }}
                version_labels {{ key: 'stable' value: {version} }} }} }}""")
            path.with_suffix(".new").rename(path)

        point_at(1)
        server = self.serve(
            FAST, f"--model_config_file={path}", "--model_config_file_poll_wait_seconds=0.02"
        )
        self.assertIn("logging_config of 'default' has no effect", server.log())
        self.assertIn("--model_base_path and --model_name have no effect", server.log())
        write_version(self.folder, 2, "broken")
        with under_load(server, "stable") as answers:
            for version in (2, 33):
                point_at(version)
                reason = (
                    f"names version {version}, which is not being served. It stays on version 1"
                )
                server.await_log(reason)
                wait_until(lambda: any("stays" in text for text in reasons(server).values()))
            wait_until(lambda: "33" in reasons(server))
            self.assertIn(reason, reasons(server)["33"])
            write_version(self.folder, 33, scaling(33))
            server.await_log("Version 1 of 'default' is unloaded")
            wait_until(lambda: 33 in answers)
        self.assertEqual(answers, {1, 33})


def example(x: float) -> bytes:
    """A tf.Example with the one feature x."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    float_list = field(2, field(1, struct.pack("<f", x)))
    return field(1, field(1, field(1, b"x") + field(2, float_list)))


class Examples(ServingCase):
    def setUp(self) -> None:
        super().setUp()
        write_version(self.folder, 1, from_examples())
        self.server, self.pb = self.serve(), messages()

    def call(self, method: str, request: Any) -> bytes:
        return self.server.call(
            PREDICT.removesuffix("Predict") + method, request.SerializeToString()
        )

    def test_grpc(self) -> None:
        pb = self.pb
        given = {
            "example_list_with_context": {"examples": [example(1), b""], "context": example(4)}
        }
        request = pb.ExamplesRequest(model_spec={"name": "default"}, input=given)
        classified = pb.ClassificationResponse.FromString(self.call("Classify", request))
        rows = classified.result.classifications
        self.assertEqual(
            [[(each.label, each.score) for each in row.classes] for row in rows],
            [[(b"1", 1), (b"2", 2)], [(b"4", 4), (b"8", 8)]],
        )
        with self.refused("INVALID_ARGUMENT", "no output 'outputs'"):
            self.call("Regress", request)
        request.model_spec.signature_name = "regress"
        regressed = pb.RegressionResponse.FromString(self.call("Regress", request))
        self.assertEqual([each.value for each in regressed.result.regressions], [2, 8])

        tasks = pb.MultiInferenceRequest(input=given)
        with self.refused("INVALID_ARGUMENT", "no tasks"):
            self.call("MultiInference", tasks)
        tasks.tasks.add(model_spec=classified.model_spec, method_name="tensorflow/serving/classify")
        tasks.tasks.add(model_spec=regressed.model_spec, method_name="tensorflow/serving/regress")
        first, second = pb.MultiInferenceResponse.FromString(
            self.call("MultiInference", tasks)
        ).results
        self.assertEqual(first.classification_result, classified.result)
        self.assertEqual(second.regression_result, regressed.result)
        request.ClearField("input")
        with self.refused("INVALID_ARGUMENT", "no examples"):
            self.call("Regress", request)

    def test_rest(self) -> None:
        body = {
            "context": {"x": 4.0, "tags": ["a", {"b64": "aGk="}]},
            "examples": [{"x": [1.0]}, {}],
        }
        wanted = [[["1", 1], ["2", 2]], [["4", 4], ["8", 8]]]
        self.assertEqual(self.server.rest("default:classify", body), (200, {"results": wanted}))
        reply = self.server.rest("default:regress", body | {"signature_name": "regress"})
        self.assertEqual(reply, (200, {"results": [2, 8]}))
        bad: list[tuple[dict[str, Any], str]] = [
            ({"examples": 1}, 'list of "examples"'),
            ({"examples": [{}, {"x": [[1]]}]}, "Example 1, feature 'x': .* list inside"),
            ({"examples": [{"x": [1, "a"]}]}, "Expected int64"),
            ({"signature_name": "too_wide"}, r"one number for each example.*\(2, 2\)"),
        ]
        for change, pattern in bad:
            self.assert_error(self.server.rest("default:regress", body | change), 400, pattern)


class Watching(ServingCase):
    def test_metrics(self) -> None:
        (self.folder / "monitoring").write_text("prometheus_config { enable: true path: '/m' }")
        name = 'a"b'
        server = self.serve_assorted(
            f"--monitoring_config_file={self.folder}/monitoring", f"--model_name={name}"
        )
        server.predict({"x": floats(1)}, name=name)
        for model, body in ((name, b'{"inputs": 1}'), (name, b"?"), ("x1", b"{}"), ("x2", b"{}")):
            server.rest(f"{model}:predict", body)
        lines = server.get("/m")[1].replace(":tensorflow:serving:request_", "").splitlines()
        for line in [
            r'count{model_name="a\"b",status="OK"} 2',
            r'count{model_name="a\"b",status="INVALID_ARGUMENT"} 1',
            'count{model_name="",status="NOT_FOUND"} 2',
            r'latency_bucket{model_name="a\"b",API="Predict",entrypoint="GRPC",le="+Inf"} 1',
            r'latency_count{model_name="a\"b",API="predict",entrypoint="REST"} 1',
        ]:
            self.assertIn(line, lines)
        bounds = [line.split('le="')[1].split('"')[0] for line in lines if '"REST",le=' in line]
        self.assertEqual(bounds[:3] + bounds[32:], ["10", "18", "32.4", "1.47476e+09", "+Inf"])

    def test_health(self) -> None:
        server = self.serve(FAST)
        self.assertEqual(server.get("/health")[0], 503)
        self.assertEqual(server.get("/monitoring/prometheus/metrics")[0], 404)
        write_version(self.folder, 1, scaling(1))
        wait_until(lambda: server.get("/health") == (200, '{"status": "SERVING"}\n'))
        for name in (b"ModelService", b"PredictionService", b"tensorflow.serving.ModelService"):
            request = bytes([10, len(name)]) + name
            self.assertEqual(server.call("/grpc.health.v1.Health/Check", request), b"\x08\x01")

    def test_a_config_outranks_the_model_name(self) -> None:
        write_version(self.folder, 1, scaling(3))
        path = self.folder / "config"
        path.write_text(f"""model_config_list {{ config {{
            name: 'default' base_path: '{self.folder}' model_type: TENSORFLOW }} }}""")
        with Server(f"--model_config_file={path}", "--model_name=other") as server:
            self.assertIn("--model_name have no effect", server.log())
            self.assertEqual(server.predict({"x": floats(1)})["y"].float_val, [3])

    def test_tensorflow_servings_flags(self) -> None:
        socket = self.folder / "socket"
        server = self.serve_assorted(
            *("--enable_batching=false", "--saved_model_tags=serve", "--ssl_config_file="),
            *("--monitoring_config_file=", "--num_load_threads=4", f"--grpc_socket_path={socket}"),
            "--enable_serialization_as_tensor_content=true",
            "--model_config_file_poll_wait_seconds=60",
        )
        self.assertIn("--model_config_file_poll_wait_seconds has no effect", server.log())
        self.assertIn("--num_load_threads has no effect", server.log())
        with grpc.insecure_channel(f"unix:{socket}", [("grpc.enable_http_proxy", 0)]) as channel:
            reply = channel.unary_unary(PREDICT)(predict_request({"x": floats(1)}), PATIENCE)
        output = messages().PredictResponse.FromString(reply).outputs[0].value
        self.assertEqual(output.tensor_content, b"\0\0\0\x40")


if __name__ == "__main__":
    unittest.main()
