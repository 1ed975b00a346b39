"""Checks that TensorFlow loads what Runnel saves, and gets Runnel's results from it.

usage: saved_model_check.py BUILD_FOLDER

The round trips of tests/io/save_model_test.cc leave their models here. Each has a checkpoint with
its inputs and with Runnel's results of two calls, so TensorFlow reads Runnel's checkpoints too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

ROOT = Path(__file__).resolve().parents[2]


def read_record(prefix: Path) -> dict[str, Any]:
    reader = tf.train.load_checkpoint(str(prefix))
    return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}


def arguments_of(function: Any, record: dict[str, Any]) -> dict[str, Any]:
    """TensorFlow takes each part of a sparse, ragged or sliced input as an argument."""
    arguments = {}
    for key, tensor in record.items():
        kind, name, part = key.split("/")
        if kind == "inputs":
            sparse_part = ("indices", "values", "dense_shape")[min(int(part), 2)]
            spellings = {name, f"{name}_{sparse_part}", f"{name}_component_{part}"}
            (keyword,) = spellings & function.structured_input_signature[1].keys()
            arguments[keyword] = tf.constant(tensor)
    return arguments


def check_model(folder: Path, record: dict[str, Any]) -> None:
    model = tf.saved_model.load(str(folder))
    function = model.signatures["serving_default"]
    for call in ("call_0", "call_1"):
        results = {
            f"{call}/{name}/{i}": np.asarray(part.numpy())
            for name, value in function(**arguments_of(function, record)).items()
            for i, part in enumerate(tf.nest.flatten(value, expand_composites=True))
        }
        assert results.keys() == {key for key in record if key.startswith(call)}
        for key, actual in results.items():
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(
                    actual, record[key], 1e-4, 1e-4, err_msg=key, strict=True
                )
            else:
                np.testing.assert_array_equal(actual, record[key], err_msg=key, strict=True)


def check_saver(folder: Path, scratch: Path) -> None:
    """Loads as TensorFlow Serving does, into a session, and saves again with the model's saver."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(scratch)})
    np.testing.assert_equal(read_record(scratch), read_record(folder / "variables" / "variables"))


def main() -> int:
    test = Path(sys.argv[1]).resolve() / "tests" / "io_save_model_test"
    failures = 0
    with tempfile.TemporaryDirectory() as kept:
        subprocess.run(
            [str(test), "--gtest_filter=Saving.*", "--gtest_brief=1"],
            env={**os.environ, "RUNNEL_KEEP_MODELS": kept},
            cwd=ROOT,
            check=True,
        )
        cases = sorted(Path(kept).iterdir())
        assert cases, "the test kept no models"
        for case in cases:
            # The second is the first, loaded by Runnel and saved again.
            for folder in (case / "model", case / "again"):
                try:
                    check_model(folder, read_record(case / "record"))
                    if (folder / "variables").exists():
                        check_saver(folder, case / "resaved")
                    print("ok", folder.relative_to(kept))
                except (AssertionError, ValueError, tf.errors.OpError) as error:
                    failures += 1
                    print("FAILED", folder.relative_to(kept), error)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
