"""Makes a thumbnail of each scan that a list names. One is huge.

Inputs: scans.jsonl
Needs: scans
"""

import json

import numpy as np
from PIL import Image

thumbnails = []
for line in open("scans.jsonl"):
    pixels = np.asarray(Image.open(json.loads(line)["path"]), np.float32) / 255
    thumbnails.append(Image.fromarray(pixels.mean(2)).resize((128, 128)))
