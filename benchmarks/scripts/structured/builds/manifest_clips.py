"""Takes the spectrum of each clip that a manifest names. One is long.

Inputs: manifest.csv
Needs: audio
"""

import csv

import numpy as np
import soundfile

levels = []
for row in csv.DictReader(open("manifest.csv")):
    sound, _ = soundfile.read(f"audio/{row['clip']}.wav")
    levels.append(np.abs(np.fft.rfft(sound[: len(sound) // 512 * 512].reshape(-1, 512))).mean(0))
