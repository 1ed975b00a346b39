#!/usr/bin/env python3
"""Times one CSV pipeline in Runnel and in TensorFlow, and checks that Runnel's memory is flat.

It fails if Runnel, reading a line at a time, is under 40 times as fast as the same pipeline in
TensorFlow 1 or under 4 times as fast as batched tf.data, or if its memory grows with the file.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

PEER = Path(__file__).with_name("tensorflow_pipeline.py")
ROWS = 300_000
FEW_ROWS = 40_000  # For the slowest peer.


class Measurement(NamedTuple):
    rate: float
    peak_kilobytes: int


def write_file(folder: str, rows: int) -> Path:
    numbers = random.Random(0)
    block = "".join(
        ",".join(f"{numbers.gauss(0, 1):.6f}" for _ in range(10)) + "\n" for _ in range(10_000)
    )
    path = Path(folder, f"{rows}.csv")
    with path.open("w") as file:
        file.writelines([block] * (rows // 10_000))
    return path


def measure(command: list[str], path: Path, style: str, repeats: int) -> Measurement:
    """The run of median speed."""
    runs = []
    for _ in range(repeats):
        done = subprocess.run([*command, path, style], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")
        result = json.loads(done.stdout)
        if result["rows"] != int(path.stem):
            sys.exit(f"{command[0]} gave {result['rows']} of {path.stem} rows.")
        runs.append(
            Measurement(result["rows"] / result["seconds"], result.get("peak_kilobytes", 0))
        )
    return sorted(runs)[repeats // 2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="the build folder")
    parser.add_argument("--tf1", metavar="PYTHON", help="a Python that has TensorFlow 1.14")
    parser.add_argument("--tf2", metavar="PYTHON", help="a Python that has TensorFlow 2.19")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each (default: 3)")
    options = parser.parse_args()
    runnel = [str(Path(options.build, "bench", "input_pipeline"))]

    with tempfile.TemporaryDirectory() as folder:
        few, usual, large = (write_file(folder, rows) for rows in (FEW_ROWS, ROWS, 10 * ROWS))
        ours = measure(runnel, usual, "read", options.repeats)
        blocks = measure(runnel, usual, "read_up_to", options.repeats)
        print(f"{'Runnel, read':26}{ours.rate:12,.0f} rows/s")
        print(f"{'Runnel, read_up_to':26}{blocks.rate:12,.0f} rows/s")

        passes = True
        for name, python, path, style, rate, least in (
            ("TensorFlow 1, read", options.tf1, few, "read", ours.rate, 40),
            ("TensorFlow 1, read_up_to", options.tf1, usual, "read_up_to", blocks.rate, 1),
            ("tf.data, batched", options.tf2, usual, "tf.data", ours.rate, 4),
        ):
            if python is not None:
                theirs = measure([python, str(PEER)], path, style, options.repeats).rate
                print(f"{name:26}{theirs:12,.0f} rows/s   Runnel is {rate / theirs:.1f}x as fast")
                passes &= rate >= least * theirs

        peak = measure(runnel, large, "read", 1).peak_kilobytes
        print(f"Peak memory: {ours.peak_kilobytes:,} kB, and {peak:,} kB for ten times the rows")
        passes &= 0 < peak <= 1.1 * ours.peak_kilobytes
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
