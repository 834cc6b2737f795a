"""Turns a folder of recordings into log spectrograms, padded to the longest."""

from pathlib import Path

import numpy as np
import soundfile

WINDOW, HOP = 400, 80


def log_spectrogram(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW))) ** 2
    return np.log(power + 1e-10).astype(np.float32)


paths = sorted(Path("data/audio").rglob("*.wav"))
spectrograms = [log_spectrogram(soundfile.read(path)[0]) for path in paths]
longest = max(map(len, spectrograms))
features = np.stack([np.pad(each, ((0, longest - len(each)), (0, 0))) for each in spectrograms])

Path("out").mkdir(exist_ok=True)
np.savez("out/audio.npz", features=features, speakers=[path.parent.name for path in paths])
