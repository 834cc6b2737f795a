"""Turns a folder of images, with a folder for each class, into normalized arrays and labels."""

from pathlib import Path

import numpy as np
from PIL import Image

import memguard

SIZE = (128, 128)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

folder = Path("data/images")
classes = sorted(path.name for path in folder.iterdir() if path.is_dir())


def featurize(paths):
    rows = []
    for path in paths:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB").resize(SIZE), dtype=np.float32) / 255
        label = classes.index(path.parent.name)
        rows.append({"features": (pixels - MEAN) / DEVIATION, "labels": label})
    return rows


memguard.map_to_disk(featurize, folder, out="out/images")
