"""Cut standardized sensor signals into overlapping windows, each with its spectrum.

Inputs: sensors.h5
"""

import os

import h5py
import numpy as np

os.makedirs("out", exist_ok=True)
with h5py.File("sensors.h5") as f:
    signals, activity = f["signals"][:], f["activity"][:]
signals = (signals - signals.mean(axis=0)) / signals.std(axis=0)

windows, labels = [], []
for start in range(0, len(signals) - 128, 64):
    windows.append(signals[start : start + 128])
    labels.append(np.bincount(activity[start : start + 128]).argmax())
windows = np.stack(windows)
spectra = np.log1p(np.abs(np.fft.rfft(windows, axis=1)))

with h5py.File("out/windows.h5", "w") as f:
    f["windows"] = windows
    f["spectra"] = spectra.astype(np.float16)
    f["labels"] = labels
