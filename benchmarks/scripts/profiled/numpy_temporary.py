import numpy as np

points = np.random.default_rng(0).random((900, 64))
spread = (points[:, None, :] - points[None, :, :]).max()  # TOP
kept = np.ones(12_000_000)
