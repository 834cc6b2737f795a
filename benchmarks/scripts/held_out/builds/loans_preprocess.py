"""Impute, scale and one-hot encode a table with scikit-learn.

Inputs: loans.csv
"""

import os

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

os.makedirs("out", exist_ok=True)
df = pd.read_csv("loans.csv")
y = df.pop("defaulted")
train, test, y_train, y_test = train_test_split(df, y, test_size=0.2, random_state=0)
amounts = [name for name in df if name.startswith("amount")]
transformer = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), amounts),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
)
x_train = transformer.fit_transform(train).astype(np.float32)
x_test = transformer.transform(test).astype(np.float32)
np.savez("out/loans.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
