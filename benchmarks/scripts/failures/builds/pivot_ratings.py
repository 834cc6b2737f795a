"""Ratings are pivoted to users by items."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
ratings = pd.DataFrame(
    {"user": rng.integers(0, 9000, 300_000), "item": rng.integers(0, 3000, 300_000), "stars": 4.0}
).drop_duplicates(["user", "item"])
matrix = ratings.pivot(index="user", columns="item", values="stars").fillna(0)
print(matrix.shape, matrix.to_numpy().sum())
