import time

import numpy as np

data = np.random.default_rng(0).random((30_000, 1000))
for _ in range(10):
    shuffled = data[np.random.default_rng(1).permutation(len(data))]
    time.sleep(0.7)
    del shuffled
