"""Hashed bag-of-words shards of a corpus, streamed through a shuffle buffer.

Inputs: corpus.txt
Involves: batch
"""

import os
import random
from itertools import islice

from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer


def shuffled(lines, size):
    rng = random.Random(0)
    buffer = list(islice(lines, size))
    for line in lines:
        i = rng.randrange(size)
        yield buffer[i]
        buffer[i] = line
    rng.shuffle(buffer)
    yield from buffer


def main(shard_size=20_000):
    os.makedirs("out", exist_ok=True)
    vectorizer = HashingVectorizer(n_features=2**20, analyzer=str.split)
    with open("corpus.txt", encoding="utf-8") as file:
        lines = shuffled(file, 50_000)
        shard = 0
        while batch := list(islice(lines, shard_size)):
            sparse.save_npz(f"out/{shard:04d}.npz", vectorizer.transform(batch), compressed=False)
            shard += 1


if __name__ == "__main__":
    main()
