"""TF-IDF features of reviews, reduced by SVD and split for a sentiment model.

Inputs: reviews.parquet
Involves: distinct
"""

import os

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

os.makedirs("out", exist_ok=True)
df = pd.read_parquet("reviews.parquet")
df = df[df["stars"].isin([1, 2, 4])]
y = (df["stars"] > 3).to_numpy()

X = TfidfVectorizer(sublinear_tf=True).fit_transform(df["text"])
Z = TruncatedSVD(32, n_iter=1, random_state=0).fit_transform(X)

Z_train, Z_test, y_train, y_test = train_test_split(Z, y, test_size=0.2, random_state=0)
np.savez("out/features.npz", Z_train=Z_train, Z_test=Z_test, y_train=y_train, y_test=y_test)
