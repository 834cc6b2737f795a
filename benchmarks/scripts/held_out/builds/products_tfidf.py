"""Make TF-IDF features of words and word pairs for classifying products.

Inputs: products.csv
Involves: distinct
"""

import os

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

os.makedirs("out", exist_ok=True)
df = pd.read_csv("products.csv").fillna("")
titles = TfidfVectorizer(ngram_range=(1, 2), min_df=2, dtype=np.float32)
descriptions = TfidfVectorizer(stop_words="english", max_features=50_000, dtype=np.float32)
features = sparse.hstack(
    [titles.fit_transform(df["title"]), descriptions.fit_transform(df["description"])]
).tocsr()
sparse.save_npz("out/features.npz", features, compressed=False)
np.save("out/labels.npy", pd.factorize(df["category"])[0])
