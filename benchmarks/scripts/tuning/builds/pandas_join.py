"""Gives each event its user's profile.

Inputs: events.csv users.csv
"""

from pathlib import Path

import pandas as pd

events = pd.read_csv("events.csv")
users = pd.read_csv("users.csv")
joined = events.merge(users, on="user")
Path("out").mkdir(exist_ok=True)
joined.to_parquet("out/joined.parquet")
