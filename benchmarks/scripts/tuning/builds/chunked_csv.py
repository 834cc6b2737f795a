"""Keeps the purchases of a large table, a chunk at a time.

Inputs: large_events.csv
Involves: unfilled
"""

import pandas as pd

parts = []
for chunk in pd.read_csv("large_events.csv", chunksize=500_000):
    parts.append(chunk[chunk["kind"] == "purchase"])
purchases = pd.concat(parts)
