import numpy as np
import pandas as pd

left = pd.DataFrame({"key": np.arange(5000) % 10, "a": np.arange(5000)})
right = pd.DataFrame({"key": np.arange(16_000) % 10, "b": np.arange(16_000)})
ballast = np.ones(8_000_000)
joined = left.merge(right, on="key")  # TOP
print(len(joined))
