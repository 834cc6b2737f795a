"""Embed papers' titles with a small model and find each one's neighbours as hard negatives.

Inputs: papers.parquet
Involves: unfilled
"""

import os

import pandas as pd
from sentence_transformers import SentenceTransformer

os.makedirs("out", exist_ok=True)
df = pd.read_parquet("papers.parquet")
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
vectors = model.encode(df["title"].tolist(), batch_size=64, normalize_embeddings=True)

similarity = vectors @ vectors.T
neighbours = (-similarity).argsort(axis=1)[:, 1:4]
leads = df["body"].str[:1000].tolist()
negatives = [[leads[j] for j in row] for row in neighbours]
triples = pd.DataFrame({"query": df["title"], "positive": leads, "negatives": negatives})
triples.to_parquet("out/triples.parquet")
