import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
parts = []
for _ in range(36):
    table = pd.DataFrame({"user": rng.integers(0, 100_000, 10**6), "spent": rng.random(10**6)})
    table["share"] = table["spent"] / table.groupby("user")["spent"].transform("sum")
    parts.append(table.sort_values("share").tail(200_000).copy())
print(len(pd.concat(parts)))
