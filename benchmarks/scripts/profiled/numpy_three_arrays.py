import numpy as np

small = np.ones(10_000_000)
large = np.ones(40_000_000)  # TOP
medium = np.ones(20_000_000)
print(small.sum() + large.sum() + medium.sum())
