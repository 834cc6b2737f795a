"""An item-to-item similarity matrix, from the sparse product of users' clicks.

Inputs: events.csv
Involves: distinct
"""

import os

import numpy as np
import pandas as pd
from scipy import sparse

os.makedirs("out", exist_ok=True)
df = pd.read_csv("events.csv", usecols=["user_id", "item_id", "event"])
df = df[df["event"] != "view"].drop_duplicates(["user_id", "item_id"])
rows, users = pd.factorize(df["user_id"])
cols, items = pd.factorize(df["item_id"])
ones = np.ones(len(df), dtype=np.float32)
seen = sparse.csr_matrix((ones, (rows, cols)), shape=(len(users), len(items)))

together = (seen.T @ seen).tocsr()
scale = sparse.diags(1 / np.sqrt(together.diagonal()))
similarity = scale @ together @ scale
similarity.data[similarity.data < 0.05] = 0
similarity.eliminate_zeros()
sparse.save_npz("out/similarity.npz", similarity, compressed=False)
np.save("out/items.npy", items.to_numpy())
