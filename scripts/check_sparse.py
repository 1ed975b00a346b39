#!/usr/bin/env python3
"""Checks --explain and --keep-sparse on the conformance cases that call `runnel grad`.

usage: check_sparse.py RUNNEL CONFORMANCE_FOLDER

With --keep-sparse, each case must give TensorFlow's values once they are made dense. In the group
sparse_gradients, a report must say that a conversion warns just where TensorFlow warned, name the
two ops that the case was built around, and offer --keep-sparse as a whole fix just where it is one.
"""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

GATHERS = {"GatherV2", "ResourceGather", "GatherNd"}

# A word of a case's name, and the op that its author put between the source and the gather.
BETWEEN = {
    "tanh": "Tanh",
    "scaled": "Mul",
    "matmul": "MatMul",
    "transpose": "Transpose",
    "recurrence": "Transpose",
}


class Failure(Exception):
    pass


def require(holds: bool, message: str) -> None:
    if not holds:
        raise Failure(message)


def grad(runnel: Path, folder: Path, case: Any, *flags: str) -> Any:
    done = subprocess.run(
        [runnel, *case["args"], "--inputs", "-", "--json", *flags],
        cwd=folder,
        input=json.dumps(case["inputs"]),
        capture_output=True,
        text=True,
        timeout=60,
    )
    require(done.returncode == 0, f"{' '.join(flags)}: {done.stderr[:200]}")
    return json.loads(done.stdout)


def check_values(runnel: Path, folder: Path, case: Any, kit: Any) -> None:
    def dense(value: Any) -> Any:
        return kit.densified(value) if value and value.get("kind") == "indexed_slices" else value

    outputs = grad(runnel, folder, case, "--keep-sparse")["outputs"]
    for name, wanted in case["outputs"].items():
        kit.compare(name, dense(outputs[name]), dense(wanted), case)


def check_report(runnel: Path, folder: Path, case: Any) -> None:
    conversions = grad(runnel, folder, case, "--explain")["conversions"]
    warning = [conversion for conversion in conversions if conversion["warns"]]
    require(bool(warning) == case["warns_unknown_shape"], f"{len(warning)} conversions warn")
    for conversion in warning:
        gathers = {gather["op"] for gather in conversion["gathers"]}
        require(bool(gathers) and gathers <= GATHERS, f"the slices are made by {gathers}")
        expected = [BETWEEN[word] for word in folder.name.split("_") if word in BETWEEN]
        found = conversion["forced_by"]["op"]
        require([found] == expected, f"forced by {found}, expected {expected}")
    if conversions:
        promised = all("sparse to the end" in conversion["fix"] for conversion in conversions)
        left = grad(runnel, folder, case, "--explain", "--keep-sparse")["conversions"]
        require(promised == (not left), f"--keep-sparse leaves {len(left)} conversions")


def main(runnel: Path, conformance: Path) -> int:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(conformance))
    kit = importlib.import_module("check")
    values = reports = warned = failed = 0
    for path in sorted(conformance.glob("cases/**/case.json")):
        case = json.loads(path.read_text())
        if case["args"][0] != "grad" or "error" in case:
            continue
        try:
            check_values(runnel, path.parent, case, kit)
            values += 1
            if path.parent.parent.name == "sparse_gradients" and "warns_unknown_shape" in case:
                check_report(runnel, path.parent, case)
                reports += 1
                warned += case["warns_unknown_shape"]
        except (Failure, kit.Mismatch) as why:
            failed += 1
            print(f"FAIL {path.parent.parent.name}/{path.parent.name}: {why}")
    print(f"--keep-sparse: {values} passed. --explain: {reports} passed, of which {warned} warn.")
    return 1 if failed or not warned else 0


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
