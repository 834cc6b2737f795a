import numpy as np

values = np.ones(25_000_000)
values = np.sqrt(values)  # TOP
first = np.ones(18_000_000)
second = np.ones(18_000_000)
