"""A data frame is grown by concat in a loop."""

import numpy as np
import pandas as pd

table = pd.DataFrame()
for day in range(24):
    rows = pd.DataFrame(np.random.default_rng(day).random((100_000, 12)))
    table = pd.concat([table, rows], ignore_index=True)
print(table.shape, round(table[3].sum(), 3))
