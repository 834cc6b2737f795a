import time

import numpy as np

results = []
for number in range(400):
    results.append(np.random.default_rng(number).random((500, 1000))[:100].copy())
    time.sleep(0.015)
