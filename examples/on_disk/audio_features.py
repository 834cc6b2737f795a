"""Turns a folder of recordings into log spectrograms, padded to the longest."""

from pathlib import Path

import numpy as np
import soundfile

import memguard

WINDOW, HOP = 400, 80

paths = sorted(Path("data/audio").rglob("*.wav"))
# From the headers, since the longest of a batch would differ from batch to batch.
longest = (max(soundfile.info(path).frames for path in paths) - WINDOW) // HOP + 1


def log_spectrogram(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW))) ** 2
    return np.log(power + 1e-10).astype(np.float32)


def featurize(some):
    spectrograms = [log_spectrogram(soundfile.read(path)[0]) for path in some]
    return {
        "features": [np.pad(each, ((0, longest - len(each)), (0, 0))) for each in spectrograms],
        "speakers": [path.parent.name for path in some],
    }


memguard.map_to_disk(featurize, paths, out="out/audio")
