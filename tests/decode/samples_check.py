"""Decodes real speech and handwriting with a real language model.

usage: samples_check.py RUNNEL DATA_FOLDER
"""

import re
import sys
from pathlib import Path

from decoding import decode

SAMPLES = {
    "speech/sentence.npy": "i have a good deal of will you remember and what i have set my mind "
    "upon no doubt i shall some day achieve",
    "handwriting/word.npy": "aircraft",
    "handwriting/line.npy": "the fake friend of the family( .*)?",
}


def main() -> int:
    runnel, data = sys.argv[1], Path(sys.argv[2])
    faults = []
    for name, pattern in SAMPLES.items():
        files = [str(data / name), f"--alphabet={(data / name).with_name('alphabet.txt')}"]
        search = [*files, f"--lm={data / 'speech/words.arpa.gz'}", "--top=5"]
        whole = decode(runnel, *search)
        best = whole[0][0]
        print(f"{name}: {best['text']}")
        if not re.fullmatch(pattern, best["text"]):
            faults.append(f"{name} should be {pattern!r}")
        for chunk in (1, 7, 64):
            if decode(runnel, *search, f"--chunk={chunk}") != whole:
                faults.append(f"{name} differs in chunks of {chunk}")
        aligned = decode(runnel, *files, "--align", best["text"])[0][0]
        for ours, forced in zip(best["words"], aligned["words"], strict=True):
            if (ours["first"], ours["last"]) != (forced["first"], forced["last"]):
                faults.append(f"{name} has {ours}, but its alignment has {forced}")
    print("\n".join(faults), end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
