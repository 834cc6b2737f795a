"""Read a click log in chunks, keeping every click and a tenth of the other rows.

Inputs: clicks.csv
Involves: unfilled
"""

import os

import numpy as np
import pandas as pd

os.makedirs("out", exist_ok=True)
rng = np.random.default_rng(0)
columns = ["time", "user_id", "item_id", "device", "campaign", "clicked"]
parts = []
for chunk in pd.read_csv("clicks.csv", usecols=columns, chunksize=500_000):
    keep = (chunk["clicked"] == 1) | (rng.random(len(chunk)) < 0.1)
    parts.append(chunk[keep])

df = pd.concat(parts, ignore_index=True)
df["hour"] = pd.to_datetime(df["time"], unit="s").dt.hour
df["weight"] = np.where(df["clicked"] == 1, 1.0, 10.0)
for name in ["device", "campaign"]:
    df[name] = df[name].astype("category").cat.codes
df.to_parquet("out/train.parquet")
