"""Pairs of product title and tag for a tagger, cleaned with string methods and exploded.

Inputs: items.csv
"""

from pathlib import Path

import pandas as pd


def clean(df):
    df = df.dropna(subset=["title", "tags"]).copy()
    df["title"] = df["title"].str.lower().str.replace(r"[^a-z ]", "", regex=True).str.strip()
    df["tag"] = df["tags"].str.split("|")
    return df.drop(columns="tags")


def prompt(row):
    return f"Title: {row['title']}\nCategory: {row['category']}\nTag:"


def main():
    Path("out").mkdir(exist_ok=True)
    df = clean(pd.read_csv("items.csv"))
    df["prompt"] = df.apply(prompt, axis=1)
    pairs = df.explode("tag", ignore_index=True)
    pairs = pairs[pairs["tag"].str.len() > 2].sample(frac=1, random_state=0)
    cut = int(len(pairs) * 0.95)
    pairs.iloc[:cut].to_parquet("out/train.parquet", index=False)
    pairs.iloc[cut:].to_json("out/valid.jsonl", orient="records", lines=True)


if __name__ == "__main__":
    main()
