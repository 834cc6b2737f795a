"""Build a sparse matrix of ratings and draw four negatives for each liked item.

Inputs: ratings.parquet
"""

import os

import numpy as np
import pandas as pd
from scipy import sparse

os.makedirs("out", exist_ok=True)
df = pd.read_parquet("ratings.parquet", columns=["user_id", "item_id", "rating"])
df = df[df["rating"] >= 4]
users, user_ids = pd.factorize(df["user_id"])
items, item_ids = pd.factorize(df["item_id"])
liked = sparse.csr_matrix((np.ones(len(df), dtype=bool), (users, items)))

rng = np.random.default_rng(0)
negative_users = np.repeat(users, 4)
negative_items = rng.integers(len(item_ids), size=len(negative_users))
unseen = ~np.asarray(liked[negative_users, negative_items]).ravel()

user = np.concatenate([users, negative_users[unseen]]).astype(np.int32)
item = np.concatenate([items, negative_items[unseen]]).astype(np.int32)
label = np.arange(len(user)) < len(users)
order = rng.permutation(len(user))
np.savez("out/train.npz", user=user[order], item=item[order], label=label[order])
