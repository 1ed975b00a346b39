"""Flags, config files, and versions that come and go."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from serving import PATIENCE, ROOT, Server, build_folder, floats, free_ports, wait_until
from serving_case import ServingCase
from serving_load import run_round
from serving_models import SPARSE, node, placeholder, saved_model, scaling, signature, write_version

FAST = "--file_system_poll_wait_seconds=0.02"
WITH_VARIABLES = ROOT / "tests/cases/models-numbered_versions/model/10"


def factor(server: Server, model: str = "default") -> Any:
    """What the model multiplies by, or else the HTTP status."""
    status, reply = server.rest(f"{model}:predict", {"inputs": 1})
    return reply.get("outputs", status)


def states(server: Server, model: str = "default") -> list[tuple[str, str, str]]:
    listed = server.rest(model)[1]["model_version_status"]
    return [(each["version"], each["state"], each["status"]["error_code"]) for each in listed]


def config(*models: str) -> str:
    return "model_config_list {" + "".join(f" config {{ {model} }}" for model in models) + "}"


class Versions(ServingCase):
    def test_the_highest_that_loads_is_served(self) -> None:
        server = self.serve(FAST)
        self.assertIn("Waiting for one", server.log())
        self.assertEqual(factor(server), 404)
        write_version(self.folder, 9, scaling(9))
        wait_until(lambda: factor(server) == 9)
        write_version(self.folder, 10, scaling(10))
        server.await_log("Version 9 of 'default' is unloaded")
        self.assertEqual((factor(server), factor(server, "default/versions/9")), (10, 404))
        self.assertEqual(states(server), [("10", "AVAILABLE", "OK"), ("9", "END", "OK")])

        write_version(self.folder, 11, "broken")
        wait_until(lambda: states(server)[0] == ("11", "END", "DATA_LOSS"))
        with self.refused("NOT_FOUND", "Version 11 cannot be loaded: DATA_LOSS"):
            server.predict({"x": floats(1)}, version={"value": 11})
        self.assertEqual(factor(server), 10)
        (self.folder / "10").rename(self.folder / "retired")
        wait_until(lambda: factor(server) == 9)
        self.assertEqual(server.log().count("Version 11 of 'default' cannot be loaded"), 1)

        # The last good one outlasts its folder, until nothing at all is wanted.
        shutil.rmtree(self.folder / "9")
        write_version(self.folder, 12, "broken")
        server.await_log("Version 12 of 'default' cannot be loaded")
        self.assertEqual(factor(server), 9)
        for version in ("11", "12"):
            shutil.rmtree(self.folder / version)
        wait_until(lambda: factor(server) == 404)

    def test_a_version_is_served_once_its_copy_is_whole(self) -> None:
        write_version(self.folder, 1, scaling(1))
        new = self.folder / "2"
        (new / "variables").mkdir(parents=True)
        server = self.serve(FAST)
        data = "variables/variables.data-00000-of-00001"
        for name, share, complaint in [
            ("", 0, "has no saved_model.pb"),
            ("saved_model.pb", 0.5, "saved_model.pb is damaged"),
            ("saved_model.pb", 1, "variables.index is missing"),
            ("variables/variables.index", 1, "Cannot open " + str(new / data)),
            (data, 0.5, "has only 8"),
        ]:
            if name:
                content = (WITH_VARIABLES / name).read_bytes()
                (new / name).write_bytes(content[: int(len(content) * share)])
            server.await_log(complaint)
            self.assertEqual(factor(server), 1)
        shutil.copyfile(WITH_VARIABLES / data, new / data)
        server.await_log("Version 1 of 'default' is unloaded")
        _, reply = server.rest("default:predict", {"inputs": [[-0.545, -1.546]]})
        self.assertAlmostEqual(reply["outputs"][0][0], -0.27883518, places=5)

    def test_a_base_path_that_vanishes_changes_nothing(self) -> None:
        base_path = self.folder / "line\nbreak"
        write_version(base_path, 1, scaling(3))
        server = self.serve(FAST, f"--model_base_path={base_path}")
        base_path.rename(self.folder / "away")
        server.await_log(f"Cannot list {self.folder}/line break")
        self.assertEqual(factor(server), 3)

    def test_config_file(self) -> None:
        for version in (1, 2, 3):
            write_version(self.folder, version, scaling(version))
        path = self.folder / "models.config"

        def model(name: str, more: str) -> str:
            return f"name: '{name}' base_path: '{self.folder}' model_platform: 'tensorflow' {more}"

        def rewrite(text: str) -> None:
            path.with_suffix(".new").write_text(text)
            path.with_suffix(".new").rename(path)

        label = "model_version_policy { all {} } version_labels { key: 'stable' value: %d }"
        rewrite(
            config(
                model("all", label % 1),
                model("two", "model_version_policy { latest { num_versions: 2 } }"),
                model("old", "model_version_policy { specific { versions: [1, 2, 7] } }"),
            )
        )
        server = self.serve(
            f"--model_config_file={path}", "--model_config_file_poll_wait_seconds=0.02"
        )
        for name, versions in (("all", "321"), ("two", "32"), ("old", "21")):
            self.assertEqual(states(server, name), [(v, "AVAILABLE", "OK") for v in versions])
            self.assertEqual(factor(server, name), int(versions[0]))
        self.assertEqual(factor(server, "all/labels/stable"), 1)
        with self.refused("INVALID_ARGUMENT", "no version label 'canary'.*'stable'"):
            server.predict({"x": floats(1)}, name="all", version_label="canary")

        rewrite(config(model("all", label % 2), model("new", "")))
        wait_until(lambda: factor(server, "new") == 3)
        self.assertEqual((factor(server, "all/labels/stable"), factor(server, "two")), (2, 404))
        rewrite("")
        server.await_log("Keeping the previous config")
        rewrite(config("name: 'all' base_path: 'elsewhere'"))
        server.await_log("base_path of 'all' cannot change")
        self.assertEqual(factor(server, "new"), 3)

    def test_load(self) -> None:
        write_version(self.folder, 1, scaling(1))
        # AddressSanitizer holds freed memory back, which would look like growth.
        options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"
        with mock.patch.dict(os.environ, ASAN_OPTIONS=options):
            server = self.serve(FAST)
        rounds = [run_round(server, self.folder, count=24, size=1000) for _ in range(5)]
        self.assertGreaterEqual(max(rounds[-1].versions), 5)
        # The last three rounds carry 18 MB of tensors, in and out.
        self.assertLess(rounds[-1].resident_bytes - rounds[1].resident_bytes, 8e6)


class Starting(ServingCase):
    def assert_exits(
        self, status: int, pattern: str, *flags: str, runnel: Path | None = None
    ) -> None:
        command = [str(runnel or build_folder() / "runnel"), "serve", f"--port={free_ports()[0]}"]
        done = subprocess.run(
            [*command, *flags], capture_output=True, text=True, timeout=PATIENCE, cwd=self.folder
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertRegex(done.stdout + done.stderr, pattern)

    def test_flags(self) -> None:
        here = "--model_base_path=."
        self.assert_exits(0, "--rest_api_port", "--help")
        self.assert_exits(2, "Say what to serve")
        self.assert_exits(2, "--prot=1", here, "--prot=1")
        self.assert_exits(2, "from 0 to 65535, but got '70000'", here, "--rest_api_port=70000")
        self.assert_exits(2, "must differ", here, "--port=0")
        self.assert_exits(2, "cannot obey --ssl_config_file=a.*TLS", here, "--ssl_config_file=a")
        self.assert_exits(2, "cannot obey --saved_model_tags", here, "--saved_model_tags=train")
        alone = Path(shutil.copy(build_folder() / "runnel", self.folder))
        self.assert_exits(1, "Cannot start .*runnel-serve.*gRPC and cpp-httplib", runnel=alone)

    def test_models_that_cannot_be_served(self) -> None:
        self.assert_exits(1, "NOT_FOUND: Cannot list absent", "--model_base_path=absent")
        self.assert_exits(
            1, "Move the model's files to .*/10/1", f"--model_base_path={WITH_VARIABLES}"
        )
        self.assert_exits(
            1,
            "no folder for a numbered",
            "--model_base_path=.",
            "--file_system_poll_wait_seconds=0",
        )
        parts = "".join(placeholder(name, "int64") for name in ("indices", "values", "int64"))
        clash = signature("s", {}, {"a": SPARSE, "a/values": "values"})
        unsupported = node("y", "Frobnicate")
        invalid = placeholder("x", "float", "dim { size: 1 }") + node("y", "MatMul", "x", "x")
        for model, pattern in [
            (
                scaling(1, signature("s", {}, {"out": ""})),
                "output 'out': It names no tensor.*Tensor :0",
            ),
            (scaling(1, ""), "no signature"),
            (saved_model(parts, clash), "would be sent as 'a/values'"),
            (saved_model(unsupported, signature("s", {}, {"y": "y"})), "UNIMPLEMENTED.*Frobnicate"),
            (saved_model(invalid, signature("s", {}, {"y": "y"})), "(?s)INVALID_ARGUMENT.*MatMul"),
        ]:
            write_version(self.folder, 1, model)
            self.assert_exits(1, pattern, "--model_base_path=.")
            shutil.rmtree(self.folder / "1")

    def test_bad_config_files(self) -> None:
        fine = "name: 'a' base_path: '.' "
        for text, pattern in [
            (config(fine + "base_paht: '.'"), "line 1, column .*base_paht"),
            (config(fine, fine), "lists 'a' twice"),
            (config("name: 'a'"), "'a' has no base_path"),
            (config(fine + "model_platform: 'onnx'"), "but is 'onnx'"),
            (config(fine + "model_version_policy { specific {} }"), "lists no versions"),
        ]:
            (self.folder / "config").write_text(text)
            self.assert_exits(1, pattern, "--model_config_file=config")

    def test_ports_are_not_shared(self) -> None:
        server = self.serve_assorted()
        self.assertIn("gRPC on 127.0.0.1:", server.log())
        here = "--model_base_path=."
        self.assert_exits(1, "Cannot listen for gRPC", here, f"--port={server.port}")
        self.assert_exits(1, "REST.*already in use", here, f"--rest_api_port={server.rest_port}")


if __name__ == "__main__":
    unittest.main()
