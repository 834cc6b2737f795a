"""Log filter-bank features of speech clips from a process pool, padded to the longest clip.

Inputs: speech
"""

import glob
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import soundfile as sf
from scipy import signal

CENTRES = np.geomspace(2, 195, 80)
BANK = np.maximum(0, 1 - abs(np.arange(201) - CENTRES[:, None]) / (1 + CENTRES[:, None] / 12))


def features(path):
    sound, rate = sf.read(path, dtype="float32")
    _, _, spectrum = signal.stft(sound, rate, nperseg=400, noverlap=240)
    return np.log(BANK.astype(np.float32) @ np.abs(spectrum) ** 2 + 1e-8).T


def pad(clips):
    longest = max(len(clip) for clip in clips)
    return np.stack([np.pad(clip, ((0, longest - len(clip)), (0, 0))) for clip in clips])


if __name__ == "__main__":
    os.makedirs("out", exist_ok=True)
    with ProcessPoolExecutor(2) as pool:
        clips = list(pool.map(features, sorted(glob.glob("speech/*.wav")), chunksize=8))
    np.savez("out/mels.npz", mels=pad(clips).astype(np.float16), lengths=[len(c) for c in clips])
