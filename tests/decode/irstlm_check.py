"""Compares sentence scores with IRSTLM's, on a trigram model that it builds from Debian's licences.

usage: irstlm_check.py RUNNEL
"""

import math
import re
import string
import subprocess
import sys
import tempfile
from pathlib import Path

from decoding import decode, write_certain_logits

CHARACTERS = " " + string.ascii_lowercase
# IRSTLM prints a perplexity with two decimals.
ROUNDING = 0.0051


def sentences(*licences: str) -> list[str]:
    text = " ".join(Path("/usr/share/common-licenses", name).read_text() for name in licences)
    found = (re.findall("[a-z]+", part) for part in re.split("[.;:]", text.lower()))
    return [" ".join(words) for words in found if words]


def irstlm(*arguments: str, cwd: Path) -> str:
    return subprocess.run(
        ["irstlm", *arguments], cwd=cwd, capture_output=True, text=True, check=True
    ).stdout


def check(runnel: str, folder: Path, smoothing: list[str]) -> bool:
    training = sentences("GPL-3", "GFDL-1.3", "LGPL-2.1", "MPL-2.0")
    tests = [each for each in sentences("Apache-2.0", "GPL-2", "Artistic") if len(each) < 200]
    for name, lines in {"training": training, "tests": tests}.items():
        (folder / name).write_text("".join(f"<s> {line} </s>\n" for line in lines))
    irstlm("tlm", "-tr=training", "-n=3", "-o=lm.arpa", *smoothing, cwd=folder)
    counts = re.findall(r"ngram +\d= *(\d+)", (folder / "lm.arpa").read_text())
    # With room for just one more word, an unknown word has all of <unk>'s probability.
    bound = f"--dub={int(counts[0]) + 1}"
    report = irstlm("compile-lm", "lm.arpa", "--eval=tests", "--sentence=yes", bound, cwd=folder)
    expected = [float(each) for each in re.findall(r"sent_PP=(\S+)", report)]

    # With certain logits, a weight of 1 and no bonus, the score is the model's own.
    (folder / "alphabet").write_text(CHARACTERS)
    write_certain_logits(folder / "x.npy", ["-".join(each) for each in tests], CHARACTERS, 200)
    files = [folder / "x.npy", "--alphabet", folder / "alphabet", "--lm", folder / "lm.arpa"]
    items = decode(
        runnel, *map(str, files), "--lm-weight=1", "--word-bonus=0", "--unknown-penalty=0"
    )
    faults = 0
    for sentence, paths, theirs in zip(tests, items, expected, strict=True):
        ours = math.exp(-paths[0]["score"] / (len(sentence.split()) + 1))
        if paths[0]["text"] != sentence or abs(ours - theirs) > ROUNDING + 1e-5 * theirs:
            print(f"{sentence!r} has the perplexity {theirs}, but got {ours}: {paths[0]['text']!r}")
            faults += 1
    print(f"{' '.join(smoothing)}: {counts} n-grams, {faults} of {len(tests)} sentences differ")
    return faults == 0 and len(tests) > 100


def main() -> int:
    smoothings = [["-lm=wb"], ["-lm=sb", "-bo=yes", "-ps=no"]]
    with tempfile.TemporaryDirectory() as folder:
        results = [check(sys.argv[1], Path(folder), each) for each in smoothings]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
