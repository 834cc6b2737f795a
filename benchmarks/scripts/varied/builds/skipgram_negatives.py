"""Skip-gram pairs with three negative samples each, after subsampling frequent words.

Inputs: corpus.txt
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)


def encode(path):
    vocab = defaultdict(lambda: len(vocab))
    with open(path, encoding="utf-8") as file:
        ids = [vocab[word] for line in file for word in line.split()]
    return np.array(ids, dtype=np.int32), list(vocab)


def make_pairs(ids, window):
    parts = []
    for offset in range(1, window + 1):
        parts.append(np.column_stack([ids[:-offset], ids[offset:]]))
        parts.append(np.column_stack([ids[offset:], ids[:-offset]]))
    return np.concatenate(parts)


def main():
    Path("out").mkdir(exist_ok=True)
    ids, words = encode("corpus.txt")
    counts = np.bincount(ids)
    keep = np.sqrt(1e-4 / (counts / counts.sum()))
    pairs = make_pairs(ids[rng.random(len(ids)) < keep[ids]], window=2)
    table = np.repeat(np.arange(len(words)), np.ceil(counts**0.75).astype(int))
    negatives = table[rng.integers(len(table), size=(len(pairs), 3))].astype(np.int32)
    np.savez("out/skipgram.npz", pairs=pairs, negatives=negatives)
    Path("out/words.txt").write_text("\n".join(words), encoding="utf-8")


if __name__ == "__main__":
    main()
