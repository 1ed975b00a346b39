"""Trains the pronounce example and the same model in PyTorch for an epoch each, taking turns."""

from __future__ import annotations

import argparse
import re
import statistics
from pathlib import Path

from measure import Command, absolute, add_common_arguments, output, pin_to_cores

HERE = Path(__file__).resolve().parent
DICTIONARY = "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict"


def words_a_second(command: Command) -> int:
    return int(re.findall(r"(\d+) words a second", output(command, HERE))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("--dictionary", type=absolute, default=DICTIONARY)
    parser.add_argument("--units", default="128")
    parser.add_argument("--layers", default="1")
    args = parser.parse_args()
    pin_to_cores(args.cores)

    torch = [args.envs / "torch/bin/python", HERE / "pronounce_torch.py"]
    torch += [args.dictionary, args.units, args.layers, "1"]
    runnel = [args.build / "examples/pronounce", "--dictionary", args.dictionary]
    runnel += ["--units", args.units, "--layers", args.layers, "--epochs", "1"]
    turns = [(words_a_second(torch), words_a_second(runnel)) for _ in range(args.rounds)]
    theirs, ours = (statistics.median(rates) for rates in zip(*turns, strict=True))
    print(f"Words a second: PyTorch {theirs:,.0f}, Runnel {ours:,.0f}")
    print(f"Speed-up: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
