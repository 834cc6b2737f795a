import numpy as np

parts = [np.full(1_000_000, n, np.float32) for n in range(40)]
joined = np.concatenate(parts, dtype=np.float64)  # TOP
del parts
print(joined.mean())
