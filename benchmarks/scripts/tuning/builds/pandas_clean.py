"""Cleans, deduplicates and shuffles a table.

Inputs: reviews.csv
"""

from pathlib import Path

import pandas as pd

frame = pd.read_csv("reviews.csv")
frame["clean"] = frame["text"].str.lower().str.strip()
frame = frame.drop_duplicates("clean")
frame = frame.sample(frac=1, random_state=0)
Path("out").mkdir(exist_ok=True)
frame.to_parquet("out/clean.parquet")
