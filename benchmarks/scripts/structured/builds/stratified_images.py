"""Splits images of four classes, and loads the larger part.

Inputs: pets
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.model_selection import train_test_split

paths = sorted(Path("pets").glob("*/*.png"))
classes = [path.parent.name for path in paths]
train, test = train_test_split(paths, test_size=0.05, stratify=classes, random_state=0)
pixels = np.stack([np.asarray(Image.open(path).resize((96, 96)), np.float32) for path in train])
