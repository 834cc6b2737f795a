"""Pads recordings to the longest, with a mask.

Inputs: clips
"""

from pathlib import Path

import numpy as np
import soundfile

clips = [soundfile.read(path, dtype="float32")[0] for path in sorted(Path("clips").iterdir())]
longest = max(map(len, clips))
batch = np.stack([np.pad(clip, (0, longest - len(clip))) for clip in clips])
mask = batch != 0
