"""Standardizes signals, and takes their spectra.

Inputs: signals.h5
"""

import h5py
import numpy as np

with h5py.File("signals.h5") as file:
    signals = file["signal"][:]
signals = (signals - signals.mean(0)) / signals.std(0)
spectra = np.abs(np.fft.rfft(signals.astype(np.float64)))
