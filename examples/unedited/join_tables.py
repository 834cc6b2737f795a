"""Gives each event its user's profile."""

from pathlib import Path

import pandas as pd

events = pd.read_csv("data/events.csv")
users = pd.read_csv("data/users.csv")
joined = events.merge(users, on="user_id")

Path("out").mkdir(exist_ok=True)
joined.to_parquet("out/joined.parquet")
