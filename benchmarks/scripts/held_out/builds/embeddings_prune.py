"""Cluster normalized embeddings and keep those that are not too close to their centre.

Inputs: embeddings.npy
"""

import os

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize

os.makedirs("out", exist_ok=True)
vectors = normalize(np.load("embeddings.npy"), copy=False)
kmeans = MiniBatchKMeans(n_clusters=64, batch_size=2048, n_init=1, random_state=0)
kmeans.fit(vectors[::10])
distance = kmeans.transform(vectors).min(axis=1)
keep = np.flatnonzero(distance > np.quantile(distance, 0.6))
np.save("out/kept_ids.npy", keep)
np.save("out/kept.npy", vectors[keep].astype(np.float16))
