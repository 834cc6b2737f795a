"""Figures are saved in a loop and never closed."""

import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np

matplotlib.use("agg")
total = 0
for clip in range(40):
    plt.figure(figsize=(10, 8))
    plt.imshow(np.full((900, 900), clip, float))
    plt.savefig(picture := io.BytesIO(), format="raw")
    total += picture.tell()
print(total)
