"""Times recorded cases in Runnel and in a TensorFlow Session, taking turns.

Each folder has a case.json with dense inputs, as those of tests/cases do.
"""

from __future__ import annotations

import argparse
import base64
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from compare_model import take_turns
from measure import absolute, milliseconds, pin_to_cores
from workloads import Run


def to_array(tensor: dict[str, Any]) -> Any:
    values = [base64.b64decode(v["b64"]) if isinstance(v, dict) else v for v in tensor["values"]]
    dtype = object if tensor["dtype"] == "string" else tensor["dtype"]
    return np.array(values, dtype).reshape(tensor["shape"])


def tensorflow_run(folder: Path, case: dict[str, Any]) -> Run:
    import tensorflow  # Only now, so that its threads are pinned too.

    tf = tensorflow.compat.v1
    _, name, *rest = case["args"]
    flags = dict(zip(rest[::2], rest[1::2], strict=True))
    feeds = {key: to_array(tensor) for key, tensor in case["inputs"].items()}
    fetches = list(case["outputs"])
    with tf.Graph().as_default():
        session, model = tf.Session(), folder / name
        if model.is_dir():
            signatures = tf.saved_model.load(session, ["serve"], str(model)).signature_def
            signature = signatures[flags.get("--signature", "serving_default")]
            feeds = {signature.inputs[key].name: array for key, array in feeds.items()}
            fetches = list(
                map(tf.saved_model.get_tensor_from_tensor_info, signature.outputs.values())
            )
        elif model.suffix == ".meta":
            saver = tf.train.import_meta_graph(str(model))
            saver.restore(session, str(folder / flags["--checkpoint"]))
        else:
            tf.import_graph_def(tf.GraphDef.FromString(model.read_bytes()), name="")
    return lambda: session.run(fetches, feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=absolute, default="build", help="Runnel's build folder")
    parser.add_argument("--cores", type=int, default=2, help="both programs get this many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("cases", nargs="+", type=absolute, metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=1, help="time spent on each measurement")
    args = parser.parse_intermixed_args()
    pin_to_cores(args.cores)

    speed_ups = []
    for folder in args.cases:
        case = json.loads((folder / "case.json").read_text())
        try:
            run = tensorflow_run(folder, case)
            run()
        except Exception as error:  # TensorFlow 2 lacks some of TensorFlow 1's ops.
            print(f"{folder.name}: TensorFlow cannot run it: {str(error)[:80]!r}")
            continue
        with tempfile.NamedTemporaryFile("w") as inputs:
            print(json.dumps(case["inputs"]), file=inputs, flush=True)
            command = [args.build / "runnel", *case["args"], "--inputs", inputs.name]
            theirs, ours = take_turns(run, command, folder, args)
        speed_ups.append(theirs / ours)
        times = f"TensorFlow {milliseconds(theirs)} ms, Runnel {milliseconds(ours)} ms"
        print(f"{folder.name}: {times}, speed-up {speed_ups[-1]:.2f}", flush=True)
    print(f"Geometric mean of {len(speed_ups)}: {statistics.geometric_mean(speed_ups):.2f}")


if __name__ == "__main__":
    main()
