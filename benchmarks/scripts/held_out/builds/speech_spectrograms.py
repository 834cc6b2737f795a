"""Compute log spectrograms of a folder of speech in two workers and pad them into one array.

Inputs: speech
"""

import glob
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import soundfile
from scipy import signal


def spectrogram(path):
    audio, rate = soundfile.read(path, dtype="float32")
    power = signal.spectrogram(audio, rate, nperseg=400, noverlap=240)[2]
    return np.log(power[:80].T + 1e-10)


if __name__ == "__main__":
    os.makedirs("out", exist_ok=True)
    with ProcessPoolExecutor(2) as pool:
        features = list(pool.map(spectrogram, sorted(glob.glob("speech/*/*.wav")), chunksize=8))
    frames = [len(f) for f in features]
    padded = np.zeros((len(features), max(frames), 80), dtype=np.float32)
    for i, f in enumerate(features):
        padded[i, : len(f)] = (f - f.mean()) / f.std()
    np.savez("out/features.npz", features=padded, frames=frames)
