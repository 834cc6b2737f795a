"""Find near copies among lines with MinHash bands and write the rest.

Inputs: sentences.txt
Involves: distinct
"""

import os
import zlib
from itertools import pairwise

import numpy as np

os.makedirs("out", exist_ok=True)
rng = np.random.default_rng(0)
a, b = rng.integers(1, 2**31, size=(2, 64, 1), dtype=np.uint64)
bands = [set() for _ in range(8)]

with (
    open("sentences.txt", encoding="utf-8") as source,
    open("out/unique.txt", "w", encoding="utf-8") as target,
):
    for line in source:
        words = line.lower().split()
        if len(words) < 5:
            continue
        shingles = [zlib.crc32(f"{x} {y}".encode()) for x, y in pairwise(words)]
        signature = ((a * np.array(shingles, dtype=np.uint64) + b) % 4294967291).min(axis=1)
        keys = [part.tobytes() for part in signature.astype(np.uint32).reshape(8, 8)]
        if not any(key in band for key, band in zip(keys, bands, strict=True)):
            target.write(line)
        for key, band in zip(keys, bands, strict=True):
            band.add(key)
