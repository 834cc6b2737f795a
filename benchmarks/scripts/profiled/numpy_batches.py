import numpy as np

rng = np.random.default_rng(0)
parts = []
for _ in range(150):
    batch = rng.random((1000, 1000))
    parts.append(batch[:, :500].astype(np.float32))  # TOP
