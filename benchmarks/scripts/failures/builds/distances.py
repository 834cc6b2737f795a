"""All pairwise distances, to find each point's neighbour."""

import numpy as np
from sklearn.metrics import pairwise_distances

points = np.random.default_rng(0).random((8000, 16))
distances = pairwise_distances(points)
np.fill_diagonal(distances, np.inf)
print(distances.argmin(axis=1).sum())
