"""Serves the examples' models, as docs/serving.md says to."""

import itertools
import json
import os
import re
import shlex
import subprocess
import unittest

from serving import PATIENCE, ROOT, build_folder, free_ports
from serving_case import ServingCase


class Examples(ServingCase):
    def run_example(self, name: str, *arguments: str) -> str:
        command = [str(build_folder() / "examples" / name), *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True, timeout=PATIENCE)

    def wrap(self, program: str, more_flags: str) -> None:
        """Makes build/PROGRAM in the test's folder run the real one, with more flags."""
        path = self.folder / "build" / program
        path.parent.mkdir(parents=True, exist_ok=True)
        real = shlex.quote(str(build_folder() / program))
        path.write_text(f'#!/bin/sh\nexec {real} "$@" {more_flags}\n')
        path.chmod(0o755)

    def test_from_pronounce_to_curl(self) -> None:
        letters = "abcdefghijklmnopqrstuvwxyz"
        pairs = itertools.product(letters, repeat=2)
        (self.folder / "tiny.dict").write_text("".join(f"{a}{b} {a}1 {b}1\n" for a, b in pairs))
        port, rest_port = free_ports()
        tiny = "--dictionary tiny.dict --units 16 --epochs 3 --batch-size 16 --learning-rate 0.03"
        self.wrap("examples/pronounce", tiny + " >&2")
        self.wrap("runnel", f"--port={port}")

        section = (ROOT / "docs/serving.md").read_text().split("\n## ")[1]
        steps = "\n".join(re.findall(r"^\$ (.*)", section, re.MULTILINE))
        script = "set -e; trap 'kill $! && wait' EXIT\n" + steps.replace("8501", str(rest_port))
        printed = subprocess.check_output(
            ["sh", "-c", script],
            cwd=self.folder,
            env=os.environ | {"no_proxy": "*"},
            text=True,
            timeout=PATIENCE,
        )
        alphabets, decode = (json.loads(line)["outputs"] for line in printed.splitlines())

        frames = json.loads(re.findall(r"'(.*)'", steps)[-1])["inputs"]
        word = "".join(alphabets["letters"][number] for (number,) in frames[::2])
        _, *wanted = self.run_example("pronounce", "--load", "models/pronounce/1", word).split()
        self.assertTrue(wanted)
        self.assertEqual([alphabets["phonemes"][n] for n in decode["phonemes/values"]], wanted)
        self.assertEqual(decode["phonemes/indices"], [[0, i] for i in range(len(wanted))])
        self.assertEqual(decode["phonemes/dense_shape"], [1, len(wanted)])

    def test_sparse_signature_and_its_workarounds(self) -> None:
        printed = self.run_example("sparse_signature", ".")
        self.assertRegex(printed, "(?s)The trap.*SparseTensor.*The fix.*decoded/indices")
        server = self.serve()
        a, b, blank = [9, 0, 0], [0, 9, 0], [0, 0, 9]
        inputs = {"logits": [[a, blank], [blank, b], [a, b]], "lengths": [3, 3]}
        parts = {"indices": [[0, 0], [0, 1], [1, 0]], "values": [0, 0, 1], "dense_shape": [2, 2]}
        whole = {f"decoded/{name}": part for name, part in parts.items()}
        whole |= {"rows/values": [0, 0, 1], "rows/row_splits_0": [0, 2, 3]}
        for name, wanted in (("", whole), ("components", parts), ("padded", [[0, 0], [1, -1]])):
            reply = server.rest("default:predict", {"signature_name": name, "inputs": inputs})
            self.assertEqual(reply, (200, {"outputs": wanted}))


if __name__ == "__main__":
    unittest.main()
