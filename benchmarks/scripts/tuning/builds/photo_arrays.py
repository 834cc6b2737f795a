"""Turns a folder of photos into one array.

Inputs: photos
"""

from pathlib import Path

import numpy as np
from PIL import Image

arrays = []
for path in sorted(Path("photos").rglob("*.jpg")):
    arrays.append(np.asarray(Image.open(path).resize((96, 96)), np.float32) / 255)
Path("out").mkdir(exist_ok=True)
np.savez("out/photos.npz", pixels=np.stack(arrays))
