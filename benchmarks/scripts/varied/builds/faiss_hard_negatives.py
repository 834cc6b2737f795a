"""Hard negatives for every fourth embedding, mined with a FAISS inverted index.

Inputs: embeddings.npy
"""

import os

import faiss
import numpy as np


def build_index(vectors):
    width = vectors.shape[1]
    lists = max(1, int(len(vectors) ** 0.5))
    index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, lists, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = 4
    index.train(vectors[::4])
    index.add(vectors)
    return index


def main():
    os.makedirs("out", exist_ok=True)
    raw = np.load("embeddings.npy")
    vectors = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    index = build_index(vectors)
    queries = vectors[::4]
    scores, neighbours = index.search(queries, 50)
    negatives = vectors[neighbours[:, 20:24]].astype(np.float16)
    np.savez("out/triples.npz", queries=queries, negatives=negatives, scores=scores)


if __name__ == "__main__":
    main()
