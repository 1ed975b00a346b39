"""Runs the program CLASSIFY as a user would, on files that it writes."""

import gzip
import os
import random
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

Table = list[list[str]]

PROGRAM = os.path.abspath(os.environ["CLASSIFY"])
QUICK = ("--label", "kind", "--steps", "40")


def flowers(count: int = 60, seed: int = 0) -> Table:
    """Three kinds that lie far apart, in order of kind, on very different scales."""
    noise = random.Random(seed)
    rows = [["length", "born", "kind"]]
    for i in range(count):
        kind = 3 * i // count
        length = kind + noise.uniform(0, 0.3)
        born = 1_700_000_000 + 20 * (kind == 1) + noise.randrange(5)
        rows.append([f"{length:.2f}", str(born), ["iris", "lily", "rosé"][kind]])
    return rows


class ClassifyTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.notes = ""

    def write(
        self, rows: Table, name: str = "a.csv", separator: str = ",", encoding: str = "utf-8"
    ) -> str:
        text = "".join(separator.join(row) + "\r\n" for row in rows)
        (self.folder / name).write_bytes(text.encode(encoding))
        return name

    def classify(self, *arguments: str, status: int = 0) -> str:
        """Returns standard output, and keeps standard error in `notes`."""
        result = subprocess.run(
            [PROGRAM, *arguments],
            cwd=self.folder,
            env={**os.environ, "XDG_CACHE_HOME": str(self.folder)},
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        self.notes = re.sub(r"Step .* s left\n", "", result.stderr)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stdout

    def refused(self, message: str, *arguments: str, status: int = 1) -> None:
        self.assertEqual(self.classify(*arguments, status=status), "")
        self.assertIn(message, self.notes)

    def test_learns_a_small_file_with_its_defaults(self) -> None:
        output = self.classify(self.write(flowers(21)), "--label", "kind")
        self.assertIn("Rows: 18 to train on, 3 held out. Features: 2. Classes: 3.", output)
        self.assertIn("Step 1200 of 1200: loss 0.00", output)
        self.assertIn("Held-out accuracy: 100.0% (3 of 3)", output)
        self.assertIn("      iris  lily  rosé\niris     1     0     0\nlily     0     1", output)
        self.assertEqual(self.notes, "")

    def test_a_seed_gives_one_result_whether_batches_are_wired_or_fed(self) -> None:
        arguments = (self.write(flowers(600)), *QUICK, "--min-after-dequeue=300", "--batch-size=5")
        wired = self.classify(*arguments)
        self.assertEqual(self.classify(*arguments, "--threads=1"), wired)
        self.assertEqual(self.classify(*arguments, "--feed"), wired)
        self.assertNotEqual(self.classify(*arguments, "--seed=1"), wired)

    def test_a_table_gives_one_result_however_it_is_saved(self) -> None:
        rows = flowers()
        expected = self.classify(self.write(rows), *QUICK)
        german = [[field.replace(".", ",") for field in row] for row in rows]
        indexed = [[str(i - 1) if i else "", *row] for i, row in enumerate(rows)]
        named = [[*rows[0], "ticket", "seen", "PlantId", "sale_date"]]
        for i, row in enumerate(rows[1:]):
            named.append([*row, str(i) if i % 4 else f"A/{i}", f"{i}/01/2024", str(7 * i), "45000"])
        respelled = [*rows[:-2], [*rows[-2][:2], "Rose\u0301"], [*rows[-1][:2], "rosé."]]
        for file, note in [
            (self.write(german, "german.csv", ";", "cp1252"), "set --encoding"),
            (self.write([row[::-1] for row in rows], "wide.txt", "\t", "utf-16"), ""),
            (self.write([["Garden"], *rows, ["9", "9", "Total"]], "sums.csv"), "--keep-totals"),
            (self.write(indexed, "pandas.csv"), '--features names them: "column 1"'),
            (self.write(named, "named.csv"), '--categories names them: "ticket" and "seen"'),
            (self.write([*rows, ["1", "2", "NA"]], "unknown.csv"), "no label: 1, from unknown.csv"),
            (self.write(respelled, "typed.csv"), "to be the same. --exact-labels"),
        ]:
            with self.subTest(file):
                self.assertEqual(self.classify(file, *QUICK), expected)
                self.assertIn(note, self.notes)
        self.assertIn("Classes: 5.", self.classify("typed.csv", *QUICK, "--exact-labels"))
        for table in rows[1:], [["x", "x", "y"], *rows[1:]]:
            output = self.classify(self.write(table), "--label=3", "--steps=40")
            self.assertIn("Features: 2. Classes: 3.", output)
            self.assertIn("100.0% (12 of 12)", output)

    def test_learns_from_categories_and_despite_gaps(self) -> None:
        rows = [["size", "colour", "kind"]]
        for i in range(40):
            size = "" if i % 4 == 0 else str(i % 3)
            rows.append([size, *[("red", "10.0"), ("blue", "9.0")][i % 2]])
        output = self.classify(self.write(rows), *QUICK)
        self.assertIn("    9  10\n9   4   0\n10  0   4\n", output)
        self.assertIn('as categories: "colour"', self.notes)
        self.assertIn('their column\'s mean: 10 in "size"', self.notes)
        self.assertNotIn("100.0%", self.classify("a.csv", *QUICK, "--ignore", "colour"))
        self.assertIn("Features: 1.", self.classify("a.csv", *QUICK, "--features", "colour"))

    def test_a_test_file_may_differ_in_form_and_classes(self) -> None:
        test = [row[::-1] for row in [*flowers(9, seed=1), ["0", "1700000000", "\x1b[1mweed"]]]
        output = self.classify(
            self.write(flowers()), *QUICK, "--test", self.write(test, "b.csv", ";")
        )
        self.assertIn("60 to train on, 10 held out", output)
        self.assertIn("90.0% (9 of 10)", output)
        self.assertRegex(output, r"\n\\x1b\[1mweed +0 +1 +0 +0\n")
        self.assertIn("Training accuracy", self.classify("a.csv", *QUICK, "--held-out", "0"))

    def test_mixes_a_long_file_that_is_sorted_by_class(self) -> None:
        file = self.write(flowers(21000))
        self.assertIn("accuracy: 100.0% (4200 of 4200)", self.classify(file, *QUICK))
        self.assertIn("all of its rows are held in memory", self.notes)
        self.assertNotIn("100.0%", self.classify(file, *QUICK, "--min-after-dequeue", "1000"))
        self.assertIn("set --min-after-dequeue to 16800", self.notes)

    def test_writes_fashion_mnist_out_when_given_no_file(self) -> None:
        self.refused("Install the package dataset-fashion-mnist", "--fashion-folder", ".")
        for part, labels in ("train", [0, 9, 9, 0]), ("t10k", [9, 0]):
            pixels = b"".join(bytes([255 - label] * 784) for label in labels)
            for name, data in [
                ("labels-idx1", struct.pack(">II", 0x801, len(labels)) + bytes(labels)),
                ("images-idx3", struct.pack(">IIII", 0x803, len(labels), 28, 28) + pixels),
            ]:
                (self.folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(data))
        output = self.classify("--fashion-folder", ".", "--steps=2", "--batch-size=4")
        self.assertIn("4 to train on, 2 held out. Features: 784.", output)
        self.assertIn("100.0% (2 of 2)", output)
        lines = (self.folder / "runnel/fashion-mnist/test.csv").read_text().splitlines()
        self.assertEqual(lines[1], "Ankle boot" + ",246" * 784)
        (self.folder / "t10k-labels-idx1-ubyte.gz").write_bytes(b"\0\0\x08\x01\0\0\0\2\0")
        self.refused("t10k-labels-idx1-ubyte.gz is damaged", "--fashion-folder", ".")

    def test_explains_mistakes_before_it_trains(self) -> None:
        head, *rows = flowers()
        for table, message in [
            (
                [head, *rows, ["about 2", "1", "lily"]],
                'a.csv, line 62, column 1 ("length"): Expected a number, but found "about 2".',
            ),
            ([head, *rows, ["inf", "1", "lily"]], 'Found "inf", which is too large'),
            ([head, *([row[0] + " cm", *row[1:]] for row in rows)], 'cm". Correct'),
            ([head, ["1", '"1,234"', "iris"], ["2", "987", "lily"]], "Set --decimal-mark."),
            ([head], "no rows with a label"),
            ([head, *rows[:5]], 'has the label "iris", so there is nothing to learn'),
            ([["kind"], ["1"], ["2"]], "no column to learn from"),
            ([head, *(["1", "2", str(i)] for i in range(1001))], "limit of 1000 different values"),
            ([["x", "sort"], ["1", "a"]], "no column \"kind\". The choices are 'sort', 'x'."),
        ]:
            with self.subTest(message):
                self.refused(message, self.write(table), *QUICK)
        self.refused("is a folder", ".", *QUICK)
        self.refused("absent.csv", self.write([head, *rows]), *QUICK, "--test", "absent.csv")
        self.refused('among "length", "born" and "kind"', "a.csv", status=2)
        self.refused("need a FILE", *QUICK, status=2)
        self.refused("feed was given a disallowed flag override", "--feed=no", status=2)
        self.refused("--header takes yes or no", "--header", "1", status=2)
        self.assertRegex(self.classify("--help"), r"--batch-size INT=30 +rows in a step")


if __name__ == "__main__":
    unittest.main()
