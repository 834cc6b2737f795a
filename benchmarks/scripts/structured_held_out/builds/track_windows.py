"""Stacks windows of consecutive frames of each track.

Inputs: tracks.parquet
"""

import numpy as np
import pandas as pd

windows = []
for _, track in pd.read_parquet("tracks.parquet").groupby("track"):
    frames, points = track["frame"].to_numpy(), track[["x", "y", "speed"]].to_numpy()
    for start in range(0, len(track) - 30, 2):
        if frames[start + 30] - frames[start] == 30:
            windows.append(points[start : start + 30] - points[start])
stacked = np.array(windows)
