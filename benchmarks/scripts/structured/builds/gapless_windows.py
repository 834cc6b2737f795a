"""Cuts a series into windows that have no gap.

Inputs: meter.csv
"""

import numpy as np
import pandas as pd

frame = pd.read_csv("meter.csv", parse_dates=["time"])
minutes = frame["time"].to_numpy().astype("datetime64[m]").astype(np.int64)
values = frame[["load", "volts"]].to_numpy()
starts = np.flatnonzero(minutes[47:] - minutes[:-47] == 47)
windows = values[starts[:, None] + np.arange(48)]
