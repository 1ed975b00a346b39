"""Times a SavedModel's default signature in Runnel and in a TensorFlow Session, taking turns."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from measure import (
    Command,
    absolute,
    add_common_arguments,
    milliseconds,
    output,
    pin_to_cores,
    reported,
)
from workloads import Run, median_seconds


def tensorflow_run(model: Path, files: dict[str, Path]) -> tuple[list[str], Run]:
    """The keys of the dense outputs, and a run that gives those first and then the sparse ones."""
    import tensorflow  # Only now, so that its threads are pinned too.

    tf = tensorflow.compat.v1
    tf.disable_eager_execution()
    session = tf.Session()
    signature = tf.saved_model.load(session, ["serve"], str(model)).signature_def["serving_default"]
    feeds = {signature.inputs[key].name: np.load(file) for key, file in files.items()}
    dense = {key: info.name for key, info in signature.outputs.items() if info.name}
    fetches: list[Any] = list(dense.values())
    fetches += [
        tf.saved_model.get_tensor_from_tensor_info(info)
        for info in signature.outputs.values()
        if not info.name
    ]
    return list(dense), lambda: session.run(fetches, feeds)


def take_turns(run: Run, command: Command, folder: Path, args: argparse.Namespace) -> list[float]:
    """The median seconds of TensorFlow's run, and of Runnel's command."""
    timed: Command = [*command, "--benchmark", str(args.seconds), "--json"]
    turns = [
        (median_seconds(run, args.seconds), reported(timed, folder)["seconds"])
        for _ in range(args.rounds)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("model", type=absolute, help="the folder that holds saved_model.pb")
    parser.add_argument("feeds", nargs="*", metavar="INPUT=FILE.npy")
    parser.add_argument("--seconds", type=float, default=3, help="time spent on each measurement")
    args = parser.parse_intermixed_args()
    pin_to_cores(args.cores)

    files = {key: absolute(file) for key, file in (feed.split("=", 1) for feed in args.feeds)}
    keys, run = tensorflow_run(args.model, files)
    command = [args.build / "runnel", "run", args.model]
    command += [f"--feed={key}={file}" for key, file in files.items()]
    with tempfile.TemporaryDirectory() as folder:
        output([*command, "--out", folder], args.model)
        for key, expected in zip(keys, run(), strict=False):
            # Rounding can tip a decoder's near-ties, so the reader judges a difference.
            agreeing = np.isclose(np.load(Path(folder) / f"{key}.npy"), expected, 1e-3, 1e-3)
            print(f"{key}: {agreeing.sum()} of {agreeing.size} elements agree to 0.001")

    theirs, ours = take_turns(run, command, args.model, args)
    print(f"TensorFlow {milliseconds(theirs)} ms, Runnel {milliseconds(ours)} ms")
    print(f"Speed-up: {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
