import numpy as np
from sklearn.cluster import MiniBatchKMeans

points = np.random.default_rng(0).random((400_000, 100))
MiniBatchKMeans(20, n_init=1, random_state=0).fit(points)
