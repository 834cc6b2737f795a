"""Drops a large look-up table before the rows pile up.

Inputs: articles.txt
"""

import numpy as np

lines = open("articles.txt").read().splitlines()
table = np.ones(25_000_000)
scale = table[::1000].sum()
del table
rows = []
for line in lines:
    rows.append({"words": line.split(), "weight": len(line) / scale})
