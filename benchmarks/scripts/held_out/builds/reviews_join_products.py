"""Join reviews to their products with pandas and write a prompt for each.

Inputs: reviews.csv products.csv
"""

import os

import pandas as pd

os.makedirs("out", exist_ok=True)
reviews = pd.read_csv("reviews.csv").dropna(subset=["text"])
products = pd.read_csv("products.csv")
reviews = reviews.drop_duplicates(["user_id", "product_id"])

df = reviews.merge(products, on="product_id", how="inner")
df["product_mean"] = df.groupby("product_id")["stars"].transform("mean")
df["prompt"] = "Product: " + df["title"] + "\n" + df["description"] + "\nReview: " + df["text"]
df["label"] = (df["stars"] >= 4).astype(int)
df[["prompt", "label", "category", "product_mean"]].to_parquet("out/train.parquet", index=False)
