"""A training table with every purchase and a tenth of the other events, written chunk by chunk.

Inputs: events.csv
Involves: batch
"""

import os

import numpy as np
import pandas as pd

CHUNK = 250_000

os.makedirs("out", exist_ok=True)
rng = np.random.default_rng(0)
with open("out/train.csv", "w") as out:
    for i, chunk in enumerate(pd.read_csv("events.csv", chunksize=CHUNK)):
        when = pd.to_datetime(chunk["ts"])
        chunk["weekday"] = when.dt.day_name()
        chunk["cross"] = chunk["event"] + "_" + when.dt.hour.astype(str)
        chunk["label"] = (chunk["event"] == "purchase").astype(int)
        keep = (chunk["label"] == 1) | (rng.random(len(chunk)) < 0.1)
        chunk[keep].to_csv(out, header=i == 0, index=False)
