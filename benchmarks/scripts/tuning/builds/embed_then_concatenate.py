"""Projects hashed words to vectors in batches, and joins the batches.

Inputs: articles.txt
"""

import itertools

import numpy as np

weights = np.random.default_rng(0).standard_normal((1024, 256), np.float32)
parts = []
with open("articles.txt") as lines:
    while batch := list(itertools.islice(lines, 500)):
        counts = np.ones((len(batch), 40, 1024), np.float32)[:, : 1 + len(batch[0]) % 2].sum(1)
        parts.append(counts @ weights)
vectors = np.concatenate(parts)
print(vectors.shape)
