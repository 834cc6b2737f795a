"""Overlapping windows of sensor readings with their spectra, for activity recognition.

Inputs: sensors.h5
"""

import os

import h5py
import numpy as np

WINDOW, STEP = 128, 48


def windows(signal, activity):
    for start in range(0, len(signal) - WINDOW + 1, STEP):
        window = signal[start : start + WINDOW]
        label = np.bincount(activity[start : start + WINDOW]).argmax()
        yield window - np.median(window, axis=0), label


os.makedirs("out", exist_ok=True)
with h5py.File("sensors.h5") as file:
    signal = file["signal"][:]
    activity = file["activity"][:]
signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)

X, y = [], []
for window, label in windows(signal, activity):
    X.append(window)
    y.append(label)
X = np.stack(X)
spectra = np.abs(np.fft.rfft(X, axis=1))[:, :16]

with h5py.File("out/windows.h5", "w") as file:
    file["X"], file["spectra"], file["y"] = X, spectra, y
