"""Per-user spending features, from events joined to the catalogue and pivoted by category.

Inputs: events.csv, items.csv
Involves: distinct
"""

import os

import pandas as pd

os.makedirs("out", exist_ok=True)
events = pd.read_csv("events.csv", parse_dates=["ts"])
items = pd.read_csv("items.csv", usecols=["item_id", "category", "price"])

df = events.merge(items, on="item_id", how="left")
df["hour"] = df["ts"].dt.hour
df["spend"] = df["price"].where(df["event"] == "purchase", 0.0)

totals = df.groupby("user_id").agg(
    events=("event", "size"),
    items=("item_id", "nunique"),
    spend=("spend", "sum"),
    hour=("hour", "median"),
)
by_category = df.pivot_table(
    index="user_id", columns="category", values="dwell", aggfunc="sum", fill_value=0
)
features = pd.concat([totals, by_category.add_prefix("dwell_")], axis=1)
features.to_parquet("out/user_features.parquet")
