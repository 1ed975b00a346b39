"""Shows that TensorFlow's CTC loss is wrong for a label that is only a blank, and Runnel's right.

Such a label stands for the empty one. Two frames of one class and the blank can only spell [0] or
nothing, so the probabilities of those two labels must add up to 1.

usage: ctc_blank_label_check.py BUILD_FOLDER
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

BLANK = 1


def main(runnel: Path) -> None:
    with tf.Graph().as_default() as graph:
        loss, _ = tf.raw_ops.CTCLoss(
            inputs=tf.zeros([2, 2, 2]),
            labels_indices=[[0, 0], [1, 0]],
            labels_values=[0, BLANK],
            sequence_length=[2, 2],
        )
        theirs = tf.compat.v1.Session().run(loss)
    with tempfile.TemporaryDirectory() as folder:
        path = tf.io.write_graph(graph, folder, "graph.pb", as_text=False)
        printed = subprocess.check_output([runnel, "run", path, "--fetch", loss.name, "--json"])
    ours = json.loads(printed)["outputs"][loss.name]["values"]

    their_sum, our_sum = (sum(math.exp(-x) for x in losses) for losses in (theirs, ours))
    print(f"Probabilities add up to {their_sum:.4f} in TensorFlow, and {our_sum:.4f} in Runnel")
    assert math.isclose(ours[0], theirs[0], rel_tol=1e-6), "the ordinary label's losses differ"
    assert math.isclose(our_sum, 1, rel_tol=1e-6)
    assert their_sum > 1.1, "TensorFlow has been mended"


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "runnel")
