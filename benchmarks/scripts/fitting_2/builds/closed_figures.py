import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np

matplotlib.use("agg")
for number in range(25):
    plt.imshow(np.full((1200, 1200), number, float))
    plt.savefig(io.BytesIO(), format="raw")
    plt.close()
