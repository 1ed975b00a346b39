"""Compares ops for text, features, audio and layout with TensorFlow's, on awkward inputs.

usage: wider_ops_check.py BUILD_FOLDER

It also follows docs/keras.md, from its Python to its command.
"""

import base64
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

PAGE = Path(__file__).resolve().parents[2] / "docs" / "keras.md"
RANDOM = np.random.default_rng(0)
TEXT = np.array(["", " a  b ", "Ünï Code,,x", "tab\there\n", "ß İ 😀", "x" * 70, "12-3"])
raw, strings = tf.raw_ops, tf.strings

# A function, and the one array that is fed to it.
Case = tuple[Callable[[Any], Any], Any]


def floats(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def with_gradient(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: (y := function(x), tf.gradients(tf.sin(y), x))


def text_cases() -> Iterator[Case]:
    yield lambda x: [strings.lower(x), strings.upper(x), strings.strip(x)], TEXT
    yield lambda x: [strings.lower(x, "utf-8"), strings.upper(x, "utf-8")], TEXT
    yield lambda x: [strings.length(x), strings.length(x, unit="UTF8_CHAR")], TEXT
    yield lambda x: [strings.split(x), strings.split(x, ",", 1), strings.bytes_split(x[:2])], TEXT
    yield lambda x: raw.StringSplit(input=x, delimiter=", ", skip_empty=False), TEXT
    yield lambda x: strings.substr(x[1:], -3, 2, "UTF8_CHAR"), TEXT
    yield lambda x: [strings.unicode_decode(x, "UTF-8"), strings.unicode_split(x, "UTF-8")], TEXT
    yield lambda x: strings.regex_replace(x, r"(\pL)\s*", r"\1\1", replace_global=False), TEXT
    yield lambda x: [strings.regex_full_match(x, ".*b.*"), strings.regex_replace(x, "", "-")], TEXT
    yield lambda x: strings.ngrams(strings.split(x), [1, 3], "_", ("<", ">")), TEXT
    yield lambda x: strings.ngrams(strings.split(x), 3, preserve_short_sequences=True), TEXT
    yield lambda x: strings.reduce_join(tf.reshape(x[:6], [2, 3]), [1, 0], separator="|"), TEXT
    yield lambda x: [strings.to_hash_bucket(x, 999), strings.to_hash_bucket_fast(x, 999)], TEXT
    yield lambda x: strings.to_hash_bucket_strong(x, 999, [3, 5]), TEXT
    yield lambda x: tf.sparse.cross([strings.split(x).to_sparse(), x[:, None]]), TEXT
    ids = np.arange(7)[:, None]
    yield lambda x: tf.sparse.cross_hashed([x[:, None], tf.constant(ids)], 1000), TEXT
    yield lambda x: [strings.as_string(x), strings.as_string(x, 2, True, width=11)], floats(4)
    yield lambda x: strings.as_string(x, width=4, fill="0"), np.array([-5, 12345], np.int32)


def example_cases() -> Iterator[Case]:
    def example(**features: list[int]) -> tf.train.Features:
        lists = {key: {"int64_list": {"value": ids}} for key, ids in features.items()}
        return tf.train.Features(feature=lists)

    examples = [example(a=[1, 2], b=[3]), example(), example(a=[4, 5, 6, 7], b=[])]
    serialized = np.array([tf.train.Example(features=e).SerializeToString() for e in examples], "O")
    for feature in (
        tf.io.VarLenFeature(tf.int64),
        tf.io.RaggedFeature(tf.int64),
        tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
    ):
        yield lambda x, a=feature: tf.io.parse_example(x, {"a": a}), serialized  # type: ignore[misc]

    sequences = [tf.train.SequenceExample(context=each) for each in examples]
    for steps, sequence in enumerate(sequences):
        for step in range(steps):
            sequence.feature_lists.feature_list["s"].feature.add().int64_list.value.append(step + 1)
    serialized = np.array([each.SerializeToString() for each in sequences], "O")
    context = {"a": tf.io.VarLenFeature(tf.int64)}
    for feature in (
        tf.io.VarLenFeature(tf.int64),
        tf.io.RaggedFeature(tf.int64),
        tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    ):
        yield lambda x, s=feature: tf.io.parse_sequence_example(x, context, {"s": s}), serialized  # type: ignore[misc]


def audio_cases() -> Iterator[Case]:
    sound = floats(900, 2) / 4
    wav = np.array(tf.audio.encode_wav(sound, 16000).numpy(), "O")
    yield lambda x: [tf.audio.decode_wav(x), tf.audio.decode_wav(x, 3, 1000)], wav

    def mfcc(x: Any) -> Any:
        power = raw.AudioSpectrogram(input=x, window_size=300, stride=170, magnitude_squared=True)
        return power, raw.Mfcc(spectrogram=power, sample_rate=16000)

    yield mfcc, sound
    yield lambda x: tf.abs(tf.signal.stft(x, 30, 7, 45, pad_end=True)), floats(2, 99)
    yield lambda x: tf.signal.inverse_stft(tf.signal.stft(x, 32, 8), 32, 8), floats(2, 99)
    yield lambda x: tf.signal.mfccs_from_log_mel_spectrograms(x), floats(3, 20)


def layout_cases() -> Iterator[Case]:
    image, filters = floats(2, 7, 6, 3), floats(3, 2, 3, 2)
    functions: list[Callable[[Any], Any]] = [
        lambda x: tf.nn.depthwise_conv2d(x, filters, [1, 2, 2, 1], "SAME"),
        lambda x: tf.nn.depthwise_conv2d(x, filters, [1] * 4, "SAME", dilations=[2, 3]),
        lambda x: tf.nn.atrous_conv2d(x, filters, 2, "VALID"),
        lambda x: tf.pad(x, [[0, 1], [3, 0], [2, 2], [0, 0]], "REFLECT"),
        lambda x: tf.roll(x, [3, -8, 1], [1, 2, 1]),
        lambda x: tf.linalg.band_part(x, 2, 0),
        lambda x: tf.linalg.diag_part(x, k=(-2, 1), padding_value=9, align="LEFT_RIGHT"),
        lambda x: tf.linalg.diag(x[..., :2, :], k=(0, 1), num_cols=5, num_rows=3),
        lambda x: tf.einsum("bijc,bkjc->bki", x, x),
        lambda x: tf.einsum("...ii->...i", x[:, :, :3]),
        lambda x: tf.nn.depth_to_space(tf.nn.space_to_depth(x[:, :6], 2) * tf.range(12.0), 2),
    ]
    for function in functions:
        yield with_gradient(function), image
    for method in ("bilinear", "nearest"):
        yield lambda x, m=method: tf.image.resize(x, [4, 11], m), image  # type: ignore[misc]
    yield lambda x: tf.compat.v1.image.resize_bilinear(x, [9, 4], align_corners=True), image
    counts = RANDOM.integers(0, 6, (3, 5)).astype(np.int32)
    yield lambda x: [tf.math.bincount(x), tf.math.bincount(x, axis=-1, binary_output=True)], counts
    yield lambda x: tf.searchsorted(tf.sort(x), x, "right"), counts


def to_json(value: Any) -> Any:
    return {"b64": base64.b64encode(value).decode()}


def check(runnel: Path, folder: Path, function: Callable[[Any], Any], given: Any) -> None:
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(
            tf.constant(given).dtype, [None][: given.ndim] + list(given.shape[1:]), "x"
        )
        parts = tf.nest.flatten(function(x), expand_composites=True)
        fetches = [tf.identity(part) for part in parts if part is not None]
        wanted = session.run(fetches, {x: given})
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    command = [str(runnel), "run", str(folder / "graph.pb"), "--inputs", "-", "--json"]
    command += [f"--fetch={fetch.name}" for fetch in fetches]
    inputs = json.dumps({"x": given.tolist()}, default=to_json)
    done = subprocess.run(command, input=inputs, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for fetch, expected in zip(fetches, map(np.asarray, wanted), strict=True):
        got = json.loads(done.stdout)["outputs"][fetch.name]
        assert got["shape"] == list(expected.shape), (fetch, got["shape"], expected.shape)
        if fetch.dtype == tf.string:
            texts = [text.decode() for text in expected.flat]
            assert got["values"] == texts, (got["values"], texts)
        else:
            np.testing.assert_allclose(got["values"], expected.ravel(), 2e-4, 2e-4)


def follow_keras_page(runnel: Path, folder: Path) -> None:
    page = PAGE.read_text()
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    trained = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert trained.returncode == 0, trained.stderr
    wanted = json.loads(trained.stdout.splitlines()[-1])
    for line in re.findall(r"^\$ (.*)", page, re.MULTILINE):
        command = line.replace("build/runnel", shlex.quote(str(runnel)))
        printed = subprocess.check_output(command, shell=True, cwd=folder, text=True)
    np.testing.assert_allclose(json.loads(printed)["outputs"]["output_0"]["values"], wanted, 1e-4)


def main() -> None:
    runnel = Path(sys.argv[1]).resolve() / "runnel"
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for cases in (text_cases, example_cases, audio_cases, layout_cases):
            for number, (function, given) in enumerate(cases()):
                try:
                    check(runnel, Path(folder), function, given)
                except AssertionError as error:
                    print(f"FAILED: {cases.__name__}, number {number}: {error}")
                    failures += 1
        follow_keras_page(runnel, Path(folder))
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
