"""Adds each user's running figures to the events.

Inputs: events.parquet
"""

import pandas as pd

events = pd.read_parquet("events.parquet")
events = events.sort_values(["user", "time"])
events["spent"] = events.groupby("user")["amount"].cumsum()
features = events[["amount", "score", "spent"]].to_numpy("float32")
