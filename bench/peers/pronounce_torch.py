"""The pronounce example in PyTorch: the reference for its accuracy and training speed.

usage: pronounce_torch.py DICTIONARY UNITS LAYERS EPOCHS
"""

from __future__ import annotations

import random
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import torch

Item = TypeVar("Item")
Pronunciation = list[int]
Pair = tuple[str, Pronunciation]
BATCH_SIZE = 64


def read_dictionary(path: str) -> tuple[dict[str, list[Pronunciation]], int]:
    """Each word's pronunciations, and the number of phonemes."""
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    phonemes = sorted({phoneme for line in lines for phoneme in line[1:]})
    numbers = {phoneme: n for n, phoneme in enumerate(phonemes)}
    words: dict[str, list[Pronunciation]] = {}
    for word, *sounds in lines:
        words.setdefault(re.sub(r"\(\d+\)$", "", word), []).append([numbers[s] for s in sounds])
    return words, len(phonemes)


def batches(items: Iterable[Item], word_of: Callable[[Item], str], size: int) -> list[list[Item]]:
    by_length: dict[int, list[Item]] = {}
    for item in items:
        by_length.setdefault(len(word_of(item)), []).append(item)
    return [group[i : i + size] for group in by_length.values() for i in range(0, len(group), size)]


def distance(a: Pronunciation, b: Pronunciation) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        new = [i + 1]
        for j, y in enumerate(b):
            new.append(min(row[j] + (x != y), row[j + 1] + 1, new[j] + 1))
        row = new
    return row[-1]


class Network:
    def __init__(self, letters: list[str], phonemes: int, units: int, layers: int) -> None:
        self.letter_numbers = {letter: n for n, letter in enumerate(letters)}
        self.blank = phonemes
        self.embed = torch.nn.Embedding(len(letters), 64)
        self.lstm = torch.nn.LSTM(64, units, layers, bidirectional=True)
        self.project = torch.nn.Linear(2 * units, phonemes + 1)
        self.weights = [w for m in (self.embed, self.lstm, self.project) for w in m.parameters()]

    def logits(self, words: list[str]) -> torch.Tensor:
        ids = torch.tensor([[self.letter_numbers[c] for c in word] for word in words])
        return self.project(self.lstm(self.embed(ids.T.repeat_interleave(2, 0)))[0])

    def loss(self, batch: list[Pair]) -> torch.Tensor:
        y = self.logits([word for word, _ in batch]).log_softmax(2)
        labels = torch.tensor([phoneme for _, sounds in batch for phoneme in sounds])
        lengths = [len(sounds) for _, sounds in batch]
        total = torch.nn.functional.ctc_loss(
            y, labels, [len(y)] * len(batch), lengths, self.blank, "sum", zero_infinity=True
        )
        return total / BATCH_SIZE


def train(network: Network, pairs: list[Pair], epochs: int) -> float:
    """Returns the seconds that it took."""
    optimizer = torch.optim.Adam(network.weights, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        5e-3,
        total_steps=epochs * len(batches(pairs, lambda pair: pair[0], BATCH_SIZE)),
        pct_start=0.05,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    start = time.perf_counter()
    for _ in range(epochs):
        random.shuffle(pairs)
        work = batches(pairs, lambda pair: pair[0], BATCH_SIZE)
        random.shuffle(work)
        for batch in work:
            optimizer.zero_grad()
            network.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(network.weights, 5.0)
            optimizer.step()
            schedule.step()
    return time.perf_counter() - start


def error_rates(network: Network, words: dict[str, list[Pronunciation]]) -> tuple[float, float]:
    """Of words and of phonemes, with greedy decoding."""
    wrong = edits = length = 0
    with torch.inference_mode():
        for batch in batches(words, lambda word: word, 256):
            for word, best in zip(batch, network.logits(batch).argmax(2).T, strict=True):
                guess = [p for p in best.unique_consecutive().tolist() if p != network.blank]
                nearest, size = min((distance(guess, right), len(right)) for right in words[word])
                wrong, edits, length = wrong + (nearest > 0), edits + nearest, length + size
    return wrong / len(words), edits / length


def main(path: str, units: int, layers: int, epochs: int) -> None:
    torch.manual_seed(0)
    random.seed(0)
    words, phonemes = read_dictionary(path)
    held_out = {word: words[word] for word in list(words)[9::10]}
    pairs = [(word, sounds) for word in words if word not in held_out for sounds in words[word]]
    network = Network(sorted({c for word in words for c in word}), phonemes, units, layers)
    seconds = train(network, pairs, epochs)
    word_errors, phoneme_errors = error_rates(network, held_out)
    print(f"{seconds:.0f} s, {epochs * len(pairs) / seconds:.0f} words a second")
    print(f"Word error rate {word_errors:.1%}, phoneme error rate {phoneme_errors:.1%}")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(sys.argv[1], *map(int, sys.argv[2:]))
