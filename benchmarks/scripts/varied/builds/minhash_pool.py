"""Reviews without near duplicates, by MinHash signatures from a pool and an index of bands.

Inputs: reviews.parquet
Involves: distinct
"""

import multiprocessing as mp
import os
import zlib

import numpy as np
import pyarrow.parquet as pq

BANDS, ROWS = 8, 4
A = np.random.default_rng(0).integers(2**31, size=(BANDS * ROWS, 1), dtype=np.uint32) * 2 + 1


def signature(text):
    words = np.array(list(map(zlib.crc32, text.encode().split())), dtype=np.uint32)
    shingles = words[:-1] * 31 + words[1:] if len(words) > 1 else words
    return (A * shingles).min(axis=1)


class Index:
    def __init__(self):
        self.tables = [{} for _ in range(BANDS)]

    def insert(self, key, minhash):
        """Add a signature, and say whether it is new."""
        new = True
        for table, band in zip(self.tables, minhash.reshape(BANDS, ROWS), strict=True):
            bucket = table.setdefault(band.tobytes(), [])
            new = new and not bucket
            bucket.append(key)
        return new


if __name__ == "__main__":
    os.makedirs("out", exist_ok=True)
    reviews = pq.read_table("reviews.parquet")
    with mp.Pool(2) as pool:
        signatures = pool.map(signature, reviews["text"].to_pylist(), chunksize=500)
    index = Index()
    keep = [index.insert(i, each) for i, each in enumerate(signatures)]
    pq.write_table(reviews.filter(keep), "out/reviews.parquet")
