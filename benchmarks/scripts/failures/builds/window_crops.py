"""A small crop is kept of each large scan."""

import numpy as np

crops = {}
for number in range(130):
    scan = np.random.default_rng(number).random((1000, 1000), dtype="f4")
    crops[number] = scan[468:532, 468:532]
print(round(float(np.stack(list(crops.values())).mean()), 6))
