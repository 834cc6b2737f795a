"""Normalizes a large array of vectors.

Inputs: large_vectors.npy
"""

import numpy as np

vectors = np.load("large_vectors.npy")
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
halves = vectors.astype(np.float16)
