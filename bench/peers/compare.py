"""Times Runnel beside its peers on the same work, after checking that all give the same results."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
from measure import Command, add_common_arguments, milliseconds, output, pin_to_cores, reported
from workloads import MATMUL_FLOPS, WORKLOADS, Array, agrees

HERE = Path(__file__).resolve().parent
PEERS = {
    "tensorflow": "TensorFlow",
    "torch": "PyTorch",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}


def runnel_output(folder: Path, name: str) -> Array:
    stem = folder / "runnel" / name.replace(":", "_").replace("/", "_")
    if not Path(f"{stem}.indices.npy").exists():
        return np.load(f"{stem}.npy")
    indices, values, shape = (
        np.load(f"{stem}.{part}.npy") for part in ("indices", "values", "dense_shape")
    )
    dense = np.zeros(shape, values.dtype)
    np.add.at(dense, indices, values)
    return dense


def checked_runnel(runnel: Path, folder: Path) -> Command:
    """The command that runs the recorded workload, once it has given TensorFlow's results."""
    job = json.loads((folder / "job.json").read_text())
    command: Command = [runnel, *job["args"]]
    shutil.rmtree(folder / "runnel", ignore_errors=True)
    output([*command, "--out", "runnel"], folder)
    for n, name in enumerate(job["outputs"]):
        if not agrees(runnel_output(folder, name), np.load(folder / f"expected_{n}.npy")):
            raise RuntimeError(f"Runnel's {name} differs from TensorFlow's")
    return command


def table_row(name: str, args: argparse.Namespace, peak_flops: float) -> list[str]:
    folder = args.envs / "workloads" / name
    if not (folder / "job.json").exists():
        output([sys.executable, HERE / "peer_tensorflow.py", "--record", folder], HERE)
    benchmark = [*checked_runnel(args.build / "runnel", folder), "--benchmark"]
    ours = [*benchmark, args.seconds, "--json"]
    peak_bytes = int(re.findall(r"(\d+) bytes", output([*benchmark, "0"], folder))[0])
    theirs = {
        peer: [args.envs / peer / "bin/python", HERE / f"peer_{peer}.py", folder, args.seconds]
        for peer in PEERS
    }
    # A peer prints no time for work that it does not offer.
    reports = {peer: reported(command, folder) for peer, command in theirs.items()}
    times = {peer: [report["seconds"]] for peer, report in reports.items() if report}
    fastest = min(times, key=lambda peer: times[peer][0])
    runs = [reported(ours, folder)["seconds"]]
    for _ in range(args.rounds - 1):
        times[fastest].append(reported(theirs[fastest], folder)["seconds"])
        runs.append(reported(ours, folder)["seconds"])

    medians = {peer: statistics.median(seconds) for peer, seconds in times.items()}
    seconds = statistics.median(runs)
    return [
        name,
        *(milliseconds(medians[peer]) if peer in medians else "" for peer in PEERS),
        milliseconds(seconds),
        f"{min(medians.values()) / seconds:.2f}",
        f"{MATMUL_FLOPS[name] / seconds / peak_flops:.0%}" if name in MATMUL_FLOPS else "",
        f"{peak_bytes / 1e6:.1f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_arguments(parser)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", default="1", help="time spent on each measurement")
    args = parser.parse_intermixed_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}. There are: {', '.join(WORKLOADS)}")
    pin_to_cores(args.cores)

    peak_flops = reported([args.build / "bench/peak_flops"], HERE)["flops"]
    print(f"Milliseconds on {args.cores} cores, which peak at {peak_flops / 1e9:.0f} GFLOP/s.\n")
    titles = ["Workload", *PEERS.values(), "Runnel", "Speed-up", "Of peak", "Peak MB"]
    print("| " + " | ".join(titles) + " |\n|" + " --- |" * len(titles))
    failed = False
    for name in args.workloads or WORKLOADS:
        try:
            print("| " + " | ".join(table_row(name, args, peak_flops)) + " |", flush=True)
        except (RuntimeError, OSError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
