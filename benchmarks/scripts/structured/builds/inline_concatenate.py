"""Embeds batches and joins them on one line. A batch needs 128 MiB.

Inputs: train.en
"""

import numpy as np


def embed(batch):
    work = np.ones(2**25, np.float32)
    return np.full((len(batch), 128), work[::4096].sum(), np.float32)


lines = open("train.en").readlines()
batches = [lines[start : start + 2000] for start in range(0, len(lines), 2000)]
vectors = np.concatenate([embed(batch) for batch in batches])
