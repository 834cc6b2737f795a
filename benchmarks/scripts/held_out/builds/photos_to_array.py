"""Resize a folder of photos into one normalized array with labels.

Inputs: photos
"""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

os.makedirs("out", exist_ok=True)
classes = sorted(p.name for p in Path("photos").iterdir() if p.is_dir())
images, labels = [], []
for path in sorted(Path("photos").glob("*/*.jpg")):
    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (128, 128), Image.Resampling.BILINEAR)
    images.append(np.asarray(square))
    labels.append(classes.index(path.parent.name))

x = np.stack(images).astype(np.float32) / 255
x = (x - x.mean(axis=(0, 1, 2))) / x.std(axis=(0, 1, 2))
np.savez("out/photos.npz", x=x.astype(np.float16), y=labels)
