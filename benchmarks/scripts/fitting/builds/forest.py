import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

rng = np.random.default_rng(0)
ExtraTreesRegressor(40, random_state=0).fit(rng.random((40_000, 8)), rng.random(40_000))
