"""A dense design matrix of desktop impressions, scaled and one-hot encoded by scikit-learn.

Inputs: clicks
"""

import glob
import os

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler


def load():
    frames = []
    for path in sorted(glob.glob("clicks/*.parquet")):
        frame = pd.read_parquet(path)
        frames.append(frame[frame["device"] == "desktop"])
    df = pd.concat(frames, ignore_index=True)
    df["hour"] = df["ts"] // 3600 % 24
    return df


def featurize(df):
    numeric = make_pipeline(StandardScaler(), PolynomialFeatures(3))
    categorical = OneHotEncoder(max_categories=24, sparse_output=False)
    columns = [("num", numeric, ["bid", "score"]), ("cat", categorical, ["hour", "ad"])]
    return ColumnTransformer(columns).fit_transform(df).astype(np.float32)


def main():
    os.makedirs("out", exist_ok=True)
    df = load()
    np.save("out/X.npy", featurize(df))
    np.save("out/y.npy", df["clicked"].to_numpy())


if __name__ == "__main__":
    main()
