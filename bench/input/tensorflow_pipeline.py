"""The pipeline of main.cc in TensorFlow: with queues in version 1, and with tf.data in version 2.

usage: tensorflow_pipeline.py FILE read|read_up_to|tf.data
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

DEFAULTS = [[0.0]] * 10
BATCH_SIZE = 30
MIN_AFTER_DEQUEUE = 10000


def decode(text: Any) -> Any:
    return tf.stack(tf.io.decode_csv(text, DEFAULTS), -1)


def from_queues(path: str, by_blocks: bool) -> Iterator[Any]:
    files = tf.train.string_input_producer([path], num_epochs=1)
    reader = tf.TextLineReader()
    _, text = reader.read_up_to(files, BATCH_SIZE) if by_blocks else reader.read(files)
    batch = tf.train.shuffle_batch(
        [decode(text)],
        BATCH_SIZE,
        capacity=MIN_AFTER_DEQUEUE + 3 * BATCH_SIZE,
        min_after_dequeue=MIN_AFTER_DEQUEUE,
        enqueue_many=by_blocks,
        allow_smaller_final_batch=True,
    )
    session = tf.Session()
    session.run(tf.local_variables_initializer())

    def batches() -> Iterator[Any]:
        tf.train.start_queue_runners(session)
        try:
            while True:
                yield session.run(batch)
        except tf.errors.OutOfRangeError:
            return

    return batches()


def from_dataset(path: str) -> Iterator[Any]:
    lines = tf.data.TextLineDataset(path).shuffle(MIN_AFTER_DEQUEUE)
    return iter(lines.batch(BATCH_SIZE).map(decode).prefetch(tf.data.AUTOTUNE))


def main() -> None:
    path, style = sys.argv[1:]
    batches = from_dataset(path) if style == "tf.data" else from_queues(path, style == "read_up_to")
    start = time.perf_counter()
    rows = sum(batch.shape[0] for batch in batches)
    print(json.dumps({"rows": rows, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
