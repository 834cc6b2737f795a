"""A Parquet file of embeddings is read whole and stacked."""

import numpy as np
import pandas as pd

table = pd.read_parquet("vectors.parquet")
vectors = np.stack(table["vector"].to_numpy()).astype("f8")
print(vectors.shape, round(vectors.sum(), 2))
