"""Tests the command that the environment variable RUNNEL names."""

import json
import math
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from serving_models import DTYPES, constant, node

CASES = Path(__file__).resolve().parent.parent / "cases"
TOLERANCES = {"float32": (1e-4, 1e-5), "float64": (1e-9, 1e-11)}
WARNING = "Converting sparse IndexedSlices to a dense Tensor of unknown shape"

# A placeholder of each dtype, named after it, and "doubled/x", which is twice the float.
GRAPH = "".join(node(name, "Placeholder", dtype=f"type: DT_{name.upper()}") for name in DTYPES)
GRAPH += node("doubled/x", "AddV2", "float", "float")


def runnel(*arguments: str, inputs: Any = None, cwd: Path = CASES) -> Any:
    """Runs the command. `inputs` is text, or anything that JSON can hold."""
    if inputs is not None:
        arguments += ("--inputs", "-")
    return subprocess.run(
        [os.path.abspath(os.environ["RUNNEL"]), *arguments],
        input=inputs if isinstance(inputs, str) else json.dumps(inputs),
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
    )


def densified(value: Any) -> Any:
    """The order of slices, and whether repeats are merged, is free."""
    if value is None or value.get("kind") != "indexed_slices":
        return value
    shape = value["dense_shape"]["values"]
    width = math.prod(shape[1:])
    elements = [0.0] * math.prod(shape)
    for i, element in enumerate(value["values"]["values"]):
        elements[value["indices"]["values"][i // width] * width + i % width] += element
    return {"dtype": value["values"]["dtype"], "shape": shape, "values": elements}


class RecordedCases(unittest.TestCase):
    def assert_agrees(self, got: Any, wanted: Any, case: Any) -> None:
        if isinstance(wanted, list):
            self.assertEqual(len(got), len(wanted))
            for pair in zip(got, wanted, strict=True):
                self.assert_agrees(pair[0], pair[1], case)
        elif not isinstance(wanted, dict):
            self.assertEqual(got, wanted)
        elif wanted.get("dtype") in TOLERANCES:
            self.assertEqual((got["dtype"], got["shape"]), (wanted["dtype"], wanted["shape"]))
            rtol, atol = TOLERANCES[wanted["dtype"]]
            for a, b in zip(got["values"], wanted["values"], strict=True):
                if a != b:
                    margin = case.get("atol", atol) + case.get("rtol", rtol) * abs(b)
                    self.assertAlmostEqual(a, b, delta=margin)
        else:
            self.assertEqual(got.keys(), wanted.keys())
            for key in wanted:
                self.assert_agrees(got[key], wanted[key], case)

    def replay(self, folder: Path, *flags: str) -> None:
        case = json.loads((folder / "case.json").read_text())
        done = runnel(*case["args"], "--json", *flags, inputs=case["inputs"], cwd=folder)
        self.assertEqual(done.returncode, 1 if "error" in case else 0, done.stderr)
        if "error" in case:
            self.assertIn(case["error"], done.stderr)
            return
        if "warns_unknown_shape" in case:
            self.assertEqual(WARNING in done.stderr, case["warns_unknown_shape"])
        outputs = json.loads(done.stdout)["outputs"]
        self.assertEqual(outputs.keys(), case["outputs"].keys())
        for name, wanted in case["outputs"].items():
            if wanted is not None and not case.get("any_kind"):
                self.assertEqual(outputs[name].get("kind"), wanted.get("kind"))
            self.assert_agrees(densified(outputs[name]), densified(wanted), case)

    def test_give_what_tensorflow_gave(self) -> None:
        files = sorted(CASES.glob("*/case.json"))
        self.assertTrue(files)
        for file in files:
            for flags in ("", "--no-passes --threads 1"):
                with self.subTest(case=file.parent.name, flags=flags):
                    self.replay(file.parent, *flags.split())


class Contract(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        (self.folder / "graph.pbtxt").write_text(GRAPH)

    def run_graph(self, *arguments: str, inputs: Any = None) -> Any:
        return runnel("run", "graph.pbtxt", *arguments, inputs=inputs, cwd=self.folder)

    def echo(self, name: str, value: Any) -> Any:
        done = self.run_graph("--fetch", name, "--json", inputs={name: value})
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)["outputs"][name]

    def assert_refused(self, done: Any, *texts: str) -> None:
        self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
        for text in texts:
            self.assertIn(text, done.stderr)

    def test_help_and_version(self) -> None:
        self.assertRegex(runnel("--version").stdout, r"^runnel \d+\.\d+\.\d+\n$")
        for command in ("", "run", "grad", "show"):
            done = runnel(*command.split(), "--help")
            self.assertEqual(done.returncode, 0)
            self.assertIn("Examples:", done.stdout)

    def test_a_wrong_command_line_exits_2(self) -> None:
        for line in (
            "",
            "walk graph.pbtxt",
            "run",
            "run graph.pbtxt",
            "run graph.pbtxt --fetch",
            "run graph.pbtxt --fetch float --threads 0",
            "run graph.pbtxt --fetch float --benchmark nan",
            "run graph.pbtxt --target float --steps -1",
            "run graph.pbtxt --fetch float --feed x.npy",
            "grad graph.pbtxt --of float",
        ):
            done = runnel(*line.split(), cwd=self.folder)
            self.assertEqual((done.returncode, done.stdout), (2, ""), line)

    def test_json_keeps_every_value(self) -> None:
        for name, values in {
            "float": [0.1, 1e-40, "NaN", "Infinity", "-Infinity"],
            "double": [0.1, 1e300],
            "int64": [2**63 - 1, -(2**63)],
            "uint8": [0, 255],
            "bool": [True, False],
            "string": ["", 'a "NaN"\\\né', {"b64": "/wA="}],
        }.items():
            self.assertEqual(self.echo(name, values)["values"], values)
        self.assertEqual(self.echo("float", [math.inf])["values"], ["Infinity"])
        self.assertEqual(str(self.echo("float", -0.0)["values"]), "[-0.0]")
        self.assertEqual(self.echo("int32", [[], []])["shape"], [2, 0])

    def test_wide_inputs_are_narrowed_if_in_range(self) -> None:
        def typed(dtype: str, value: float) -> Any:
            return {"dtype": dtype, "shape": [], "values": [value]}

        self.assertEqual(self.echo("float", typed("float64", 0.5)), typed("float32", 0.5))
        self.assertEqual(self.echo("uint8", typed("int64", 255)), typed("uint8", 255))
        for name, value in (("float", typed("float64", 1e39)), ("int32", typed("int64", 2**31))):
            done = self.run_graph("--fetch", name, inputs={name: value})
            self.assert_refused(done, "INVALID_ARGUMENT", f"'{name}'", "out of range")

    def test_bad_inputs_are_refused(self) -> None:
        for inputs, text in (
            ('{"int32": [1', "not JSON"),
            ("[]", "must be an object"),
            ('{"int32": [[1, 2], [3]]}', "uneven"),
            ('{"int32": [1.5]}', "Expected int32, but got 1.5"),
            ('{"int32": {"dtype": "int32", "shape": [9999999999], "values": []}}', "0 values"),
            ('{"int32": {"dtype": "float32", "values": [1]}}', "int32"),
            ('{"int32": {"kind": "sparse", "values": []}}', '"indices" is missing'),
            ('{"int32": ' + "[" * 100000 + "]" * 100000 + "}", "The input 'int32'"),
            ("{}", "You must feed a value"),
        ):
            done = self.run_graph("--fetch", "int32", inputs=inputs)
            self.assert_refused(done, "INVALID_ARGUMENT", text)

    def test_mistyped_names_get_the_nearest(self) -> None:
        self.assert_refused(self.run_graph("--fetch", "dubled/x:0"), "NOT_FOUND", "'doubled/x'")
        done = runnel("run", "models-strings/model", "--signature", "serving")
        self.assert_refused(done, "NOT_FOUND", "'serving_default'")
        done = runnel("run", "models-strings/model", inputs={"kay": []})
        self.assert_refused(done, "INVALID_ARGUMENT", "'kay'", "'key'")
        self.assert_refused(runnel("show", "nowhere.pb"), "NOT_FOUND", "nowhere.pb")

    def test_npy_files_go_out_and_come_back(self) -> None:
        self.run_graph("--fetch", "double:0", "--out", "a/b", inputs={"double": [[1, 2]]})
        feed = "float=a/b/double_0.npy"
        done = self.run_graph("--feed", feed, "--fetch", "doubled/x:0", "--out", "c")
        self.assertEqual(done.stdout, "doubled/x:0  float32  (1, 2)\n  [[2 4]]\n")
        written = (self.folder / "c/doubled_x_0.npy").read_bytes()
        self.assertTrue(written.endswith(b"\n" + struct.pack("<2f", 2, 4)))
        done = self.run_graph("--feed", feed, "--fetch", "float", inputs={"float": 1})
        self.assert_refused(done, "given twice")

    def test_a_ragged_output_is_written_in_parts(self) -> None:
        inputs = {"tokens": [4, 9], "tokens_1": [0, 2]}
        runnel("run", "models-ragged_function/model", "--out", str(self.folder), inputs=inputs)
        names = {file.name for file in self.folder.glob("*.npy")}
        self.assertEqual(names, {"padded.npy", "vectors.values.npy", "vectors.row_splits_0.npy"})

    def test_text_is_aligned_and_elided(self) -> None:
        done = self.run_graph("--fetch", "int32", inputs={"int32": [[1, -20], [300, 4]]})
        self.assertEqual(done.stdout, "int32  int32  (2, 2)\n  [[  1 -20]\n   [300   4]]\n")
        done = self.run_graph("--fetch", "int32", inputs={"int32": list(range(1000))})
        self.assertIn("[  0   1   2 ... 997 998 999]", done.stdout)

    def test_grad_gives_null_where_there_is_none(self) -> None:
        line = "grad graph.pbtxt --of doubled/x --wrt float --wrt double --json"
        done = runnel(*line.split(), inputs={"float": [5]}, cwd=self.folder)
        outputs = json.loads(done.stdout)["outputs"]
        self.assertEqual((outputs["float"]["values"], outputs["double"]), ([2], None))

    def test_audit_reads_tensorflows_own_step(self) -> None:
        for case, target, phases in (
            ("adagrad_sparse_resource", "Adagrad", set()),
            ("adam_sparse_ref", "Adam", {"update"}),
        ):
            folder = CASES / f"optimizers-{case}"
            inputs = json.loads((folder / "case.json").read_text())["inputs"]
            step = ("audit", "graph.pb", "--init", "init", "--target", target)
            (table,) = json.loads(runnel(*step, "--json", inputs=inputs, cwd=folder).stdout)[
                "tables"
            ]
            self.assertEqual((table["name"], table["rows"]), ("Variable", 6))
            self.assertEqual(table["rows_touched"], len(set(inputs["x0:0"]["values"])))
            self.assertEqual({cost["phase"] for cost in table["costs"]}, phases)
            self.assertIn("of 6 rows touched", runnel(*step, inputs=inputs, cwd=folder).stdout)

    def test_benchmark_reports_no_values(self) -> None:
        done = self.run_graph("--fetch", "float", "--benchmark", "0", "--json", inputs={"float": 1})
        self.assertEqual(json.loads(done.stdout).keys(), {"seconds"})
        done = self.run_graph(
            "--fetch", "doubled/x", "--benchmark", "0", inputs={"float": [1] * 99}
        )
        self.assertRegex(done.stdout, r"ms for one run \(the median\), and \d+ bytes at its peak")

    def test_an_init_does_not_undo_a_checkpoint(self) -> None:
        line = "run model.ckpt.meta --checkpoint model.ckpt --fetch global_step --init "
        done = runnel(*(line + "global_step/Assign").split(), cwd=CASES / "models-meta_checkpoint")
        self.assertIn("1200", done.stdout)

    def test_a_profile_leaves_the_outputs_alone(self) -> None:
        inputs = {"float": [1, 2, 3]}
        for line in (
            "run graph.pbtxt --fetch doubled/x --json",
            "grad graph.pbtxt --of doubled/x --wrt float --json",
        ):
            plain = runnel(*line.split(), inputs=inputs, cwd=self.folder)
            line += " --profile --trace trace.json"
            done = runnel(*line.split(), inputs=inputs, cwd=self.folder)
            self.assertEqual(done.stdout, plain.stdout)
            self.assertRegex(done.stderr, r" 1 +12 B  AddV2 .doubled/x.\n")
            events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
            self.assertIn("AddV2", [event["name"] for event in events])
        done = self.run_graph("--fetch", "float", "--trace", "missing/trace.json", inputs=inputs)
        self.assert_refused(done, "missing/trace.json")

    def test_grad_draws_with_no_inputs(self) -> None:
        folder = CASES / "sparse_gradients-gather_in_loop_tanh_unknown"
        line = ["grad", "graph.pb", "--of", "while/Exit_1:0", "--wrt", "x:0", "--dot"]
        text = runnel(*line, cwd=folder).stdout
        self.assertRegex(text, r"(?s)Tanh[^\n]*dense, and warns.*cluster_0.*sparse gradient")
        self.assertNotIn("makes slices dense", runnel(*line, "--keep-sparse", cwd=folder).stdout)
        self.assertEqual(runnel(*line, "--json", cwd=folder).returncode, 2)

    @unittest.skipUnless(shutil.which("dot"), "needs Graphviz")
    def test_graphviz_shows_a_name_as_it_is(self) -> None:
        name = 'a"]; b -> c <i>&lt; \\N é\\'
        graph = GRAPH.replace("'doubled/x'", json.dumps(name, ensure_ascii=False))
        (self.folder / "graph.pbtxt").write_text(graph, encoding="utf-8")
        dot = runnel("show", "graph.pbtxt", "--dot", cwd=self.folder).stdout
        svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
        texts = ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")
        self.assertIn(name, [text.text for text in texts])

    def test_a_models_text_cannot_steer_the_terminal(self) -> None:
        name = r"a\033[2J\302\233\342\200\256b"
        value = f"value {{ tensor {{ dtype: DT_STRING string_val: '{name}' }} }}"
        (self.folder / "escapes.pbtxt").write_text(
            f"node {{ name: '{name}' op: 'Const' attr {{ key: 'value' {value} }} "
            "attr { key: 'dtype' value { type: DT_STRING } } }"
            f"node {{ name: 'odd' op: '{name}' }}"
        )
        run = ("run", "escapes.pbtxt", "--fetch")
        fetch = (*run, "a\x1b[2J\x9b\u202eb:0")
        for arguments in [
            ("show", "escapes.pbtxt"),
            (*run, "absent:0"),
            (*run, "odd:0"),
            (*fetch, "--profile"),
            (*fetch, "--json"),
        ]:
            done = runnel(*arguments, cwd=self.folder)
            self.assertRegex(done.stdout + done.stderr, r"1b\[2J\\+u009b\\+u202eb", arguments)
            self.assertNotRegex(done.stdout + done.stderr, "[\x1b\x9b\u202e]", arguments)

    def test_show(self) -> None:
        text = runnel("show", "models-sparse_input/model").stdout
        for line in (
            r"Signature serving_default",
            r"input +ids +sparse int64 +\(None, None\)",
            r"table +float32 +\(10, 3\) +trainable",
            r"SparseSegmentMean +1",
            r"\A.*\n\nThe signature serving_default runs",
        ):
            self.assertRegex(text, line)
        self.assertNotRegex(text, "SaveV2|Unsupported|Invalid")
        self.assertIn(
            "does not run", runnel("show", "files-other_signature_unsupported/model").stdout
        )

        shutil.copy(CASES / "models-sparse_input/model/saved_model.pb", self.folder)
        self.assertRegex(runnel("show", ".", cwd=self.folder).stdout, r"table +float32")

    def test_show_leaves_out_only_what_is_inside_a_gradients_scope(self) -> None:
        graph = node("x", "Placeholder", dtype="type: DT_FLOAT")
        graph += "".join(node(name, "Neg", "x") for name in ("y", "head/gradients", "gradients/z"))
        (self.folder / "graph.pbtxt").write_text(graph)
        text = runnel("show", "graph.pbtxt", cwd=self.folder).stdout
        rows = text.split("Outputs (nodes that nothing uses)\n")[1].split("\n\n")[0].splitlines()
        self.assertEqual([row.split()[0] for row in rows], ["y:0", "head/gradients:0"])

    def test_other_formats_are_named(self) -> None:
        for name, content, pattern in [
            ("m.keras", b"PK\3\4" + bytes(26) + b"metadata.json config.json", r"model\.export"),
            ("m.h5", b"\x89HDF\r\n\x1a\n" + bytes(40), r"HDF5.*model\.export"),
            ("m.tflite", b"\x1c\0\0\0TFL3" + bytes(40), "Lite"),
            ("m.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ]:
            (self.folder / name).write_bytes(content)
            self.assertRegex(runnel("show", name, cwd=self.folder).stderr, pattern)

    def test_other_ways_to_name_a_model(self) -> None:
        (self.folder / "text.pb").write_text(GRAPH)
        (self.folder / "sound").write_bytes(b"RIFF")
        fed = ("--feed", "string=sound", "--fetch", "string", "--json")
        done = runnel("run", "text.pb", *fed, cwd=self.folder)
        self.assertEqual(json.loads(done.stdout)["outputs"]["string"]["values"], ["RIFF"])

        folder = CASES / "models-meta_checkpoint"
        case = json.loads((folder / "case.json").read_text())
        run, meta, flag, prefix, *rest = case["args"]
        self.assertEqual(flag, "--checkpoint")
        wanted = runnel(*case["args"], "--json", inputs=case["inputs"], cwd=folder).stdout
        self.assertIn("outputs", wanted)
        for model in (meta, prefix, os.path.dirname(prefix) or "."):
            done = runnel(run, model, *rest, "--json", inputs=case["inputs"], cwd=folder)
            self.assertEqual(done.stdout, wanted, done.stderr)

    def test_vocabulary_files(self) -> None:
        (self.folder / "table.pbtxt").write_text(
            GRAPH
            + node(
                "table", "HashTableV2", key_dtype="type: DT_STRING", value_dtype="type: DT_INT64"
            )
            + constant("path", "STRING", "string_val", ["words"])
            + node(
                "fill",
                "InitializeTableFromTextFileV2",
                "table",
                "path",
                key_index="i: -2",
                value_index="i: -1",
            )
            + node("ids", "LookupTableFindV2", "table", "string", "int64")
        )

        def look_up(content: bytes) -> Any:
            (self.folder / "words").write_bytes(content)
            arguments = ("run", "table.pbtxt", "--init", "fill", "--fetch", "ids", "--json")
            inputs = {"string": ["the", "café", "?"], "int64": -1}
            done = runnel(*arguments, inputs=inputs, cwd=self.folder)
            return (
                done.stderr
                if done.returncode
                else json.loads(done.stdout)["outputs"]["ids"]["values"]
            )

        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
            for text in ("the\ncafé", "the\r\ncafé\r\n\r\n"):
                self.assertEqual(look_up(text.encode(encoding)), [0, 1, -1], (encoding, text))
        self.assertRegex(look_up(b"the\n\nend\n"), "line 3.*empty line")
        self.assertRegex(look_up(b""), "words has no entries")
        self.assertRegex(look_up(b"the \nend \n"), "ends in a space")
        self.assertEqual(look_up(b" \nthe\n"), [1, -1, -1])
        self.assertRegex(look_up(b"the\nthe\n"), "words.*the")


if __name__ == "__main__":
    unittest.main()
