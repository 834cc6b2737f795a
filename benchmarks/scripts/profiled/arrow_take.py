import numpy as np
import pyarrow as pa

table = pa.table({name: np.arange(1_000_000) for name in "abcdef"})
indexes = np.arange(7_000_000) % 1_000_000
taken = table.take(indexes)  # TOP
print(taken.num_rows)
