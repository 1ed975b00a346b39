"""Tests `runnel decode`, of the command that the environment variable RUNNEL names."""

import gzip
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from decoding import decode, write_certain_logits

RUNNEL = os.environ["RUNNEL"]
CHARACTERS = ' acot"'
ARPA = "\\data\\\nngram 1=3\n\\1-grams:\n-1 a\n-1 cat\n-3 coat\n\\end\\\n"


class Decode(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        write_certain_logits(self.folder / "x.npy", ["a- cot", '"at"'], CHARACTERS, 6)
        self.files = [str(self.folder / "x.npy"), "--alphabet", self.write("abc", CHARACTERS)]
        (self.folder / "lm.gz").write_bytes(gzip.compress(ARPA.encode()))
        self.model = f"--lm={self.folder / 'lm.gz'}"

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def first_text(self, *options: str) -> Any:
        return decode(RUNNEL, *self.files, *options)[0][0]["text"]

    def run_command(self, *options: str) -> Any:
        command = [RUNNEL, "decode", *self.files, *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_gives_each_items_paths(self) -> None:
        items = decode(RUNNEL, *self.files, "--top=3")
        self.assertEqual([paths[0]["text"] for paths in items], ["a cot", '"at"'])
        self.assertEqual([len(paths) for paths in items], [3, 3])
        word = dict(items[0][0]["words"][1])
        self.assertAlmostEqual(word.pop("confidence"), 0.98535, places=4)
        self.assertEqual(word, {"text": "cot", "first": 3, "last": 5})
        self.assertEqual(decode(RUNNEL, *self.files, "--top=3", "--chunk=4"), items)
        self.assertRegex(self.run_command().stdout, r"^item 0: a cot\n(.*\n)+ +cot +3 +5 +0.985\n")

    def test_scorers(self) -> None:
        self.assertEqual(self.first_text(self.model), "a cat")
        self.assertEqual(self.first_text(self.model, "--unknown-penalty=1"), "a cot")
        self.assertEqual(self.first_text(self.model, "--boost", "cot"), "a cot")
        self.assertEqual(self.first_text("--boost", "a cat"), "a cat")
        lexicon = self.write("words", "a\nbed c o t |\n")
        self.assertEqual(self.first_text("--lexicon", lexicon), "a bed")
        self.assertEqual(self.first_text("--lexicon", lexicon, "--boost", "bed"), "a bed")

    def test_aligns(self) -> None:
        labels = decode(RUNNEL, *self.files, "--align", "a cat")[0][0]["labels"]
        spans = [(label["text"], label["first"]) for label in labels]
        self.assertEqual(spans, [("a", 0), (" ", 2), ("c", 3), ("a", 4), ("t", 5)])
        self.assertLess(labels[3]["confidence"], 0.01)

    def test_benchmark(self) -> None:
        self.assertGreater(
            json.loads(self.run_command("--benchmark=0", "--json").stdout)["seconds"], 0
        )

    def test_warns_once_of_probabilities(self) -> None:
        write_certain_logits(self.folder / "x.npy", ["at", "cot"], CHARACTERS, 1)
        self.assertEqual(self.run_command("--chunk=1").stderr.count("like probabilities"), 1)

    def test_refusals(self) -> None:
        for options, status, message in [
            (["--lm", self.write("bad", ARPA.replace("-3", "?"))], 1, "bad, line 6"),
            (["--boost", "dog"], 1, 'cannot write "dog"'),
            (["--blank=7"], 1, "7 classes"),
            (["--chunk=0"], 2, "--chunk"),
        ]:
            result = self.run_command(*options)
            self.assertEqual((result.returncode, result.stdout), (status, ""))
            self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
