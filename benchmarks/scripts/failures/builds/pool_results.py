"""A process pool returns a large array for each file."""

import multiprocessing

import numpy as np


def spectrogram(number):
    return np.random.default_rng(number).random((128, 1000))


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        results = pool.map(spectrogram, range(450), chunksize=5)
    print(round(sum(each.mean() for each in results), 6))
