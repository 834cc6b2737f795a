import numpy as np
import pandas as pd

labels = pd.Series(np.random.default_rng(0).integers(0, 1000, 40_000))
one_hot = pd.get_dummies(labels).astype("float64")  # TOP
print(one_hot.shape)
