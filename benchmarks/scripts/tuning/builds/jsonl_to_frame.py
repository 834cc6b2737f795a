"""Loads JSON lines into a frame, and writes the long reviews.

Inputs: reviews.jsonl
"""

import json
from pathlib import Path

import pandas as pd


def load(path):
    with open(path) as lines:
        return [json.loads(line) for line in lines]


def main():
    frame = pd.DataFrame(load("reviews.jsonl"))
    frame["length"] = frame["text"].str.len()
    Path("out").mkdir(exist_ok=True)
    frame[frame["length"] > 50].to_parquet("out/long.parquet")


main()
