"""Runs the program WORD2VEC as a user would, on files that it writes."""

import gzip
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = os.path.abspath(os.environ["WORD2VEC"])
TOPICS = [[f"{stem}{end}" for end in "abcdefghij"] for stem in ("café", "river", "star")]


def text() -> str:
    """Each line keeps to one topic."""
    choice = random.Random(0)
    lines = ("—".join(choice.choices(TOPICS[i % 3], k=40)).capitalize() for i in range(60))
    return "\r\n".join(lines)


class Word2vecTest(unittest.TestCase):
    def run_on(self, content: bytes, *arguments: str, name: str = "a.txt", status: int = 0) -> str:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / name).write_bytes(content)
            result = subprocess.run(
                [PROGRAM, "--text", name, "--width", "12", "--batch-size", "32", *arguments],
                cwd=folder,
                capture_output=True,
                text=True,
                check=False,
                timeout=120,
            )
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr if status else result.stdout

    def test_words_of_a_topic_are_nearest(self) -> None:
        said = self.run_on(text().encode(), "CAFÉA")
        self.assertIn("2400 words, of which 30 differ", said)
        self.assertIn("is clean", said)
        nearest = said.split("caféa:")[1].split()
        self.assertEqual(len(nearest), 8)
        self.assertLessEqual(set(nearest), set(TOPICS[0]))

    def test_other_forms_of_the_file_are_the_same_text(self) -> None:
        plain = self.run_on(text().encode(), "--epochs", "0")
        self.assertEqual(self.run_on(text().encode("utf-16"), "--epochs", "0"), plain)
        packed = gzip.compress(text().encode())
        self.assertEqual(self.run_on(packed, "--epochs", "0", name="a.gz"), plain)
        self.assertIn("a.gz", self.run_on(packed[:-99], name="a.gz", status=1))

    def test_an_emoji_is_no_word(self) -> None:
        hearts = " \u2764\ufe0f" * 5
        said = self.run_on((text() + hearts).encode(), "--epochs", "0")
        self.assertIn("2400 words, of which 30 differ", said)

    def test_the_audit_catches_the_penalty(self) -> None:
        said = self.run_on(text().encode(), "--l2", "1e-4", "--epochs", "0")
        self.assertRegex(said, r"(?s)not clean.*Square.*model\.cc.*changes the model")

    def test_mistakes_are_explained(self) -> None:
        self.assertIn('"moon" is not in', self.run_on(text().encode(), "moon", status=1))
        self.assertIn("--min-count", self.run_on(b"", status=1))
        self.assertIn("--window", self.run_on(b"", "--window", "0", status=2))


if __name__ == "__main__":
    unittest.main()
