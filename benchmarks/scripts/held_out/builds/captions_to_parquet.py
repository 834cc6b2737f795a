"""Filter image and caption pairs from a tar, shrink the images and write them as Parquet.

Inputs: captions.tar
"""

import io
import json
import os
import tarfile
from collections import defaultdict

import pandas as pd
from PIL import Image

os.makedirs("out", exist_ok=True)
samples = defaultdict(dict)
with tarfile.open("captions.tar") as archive:
    for member in archive:
        key, ending = os.path.splitext(member.name)
        samples[key][ending] = archive.extractfile(member).read()

rows = []
for key, sample in samples.items():
    image = Image.open(io.BytesIO(sample[".jpg"]))
    if json.loads(sample[".json"])["similarity"] < 0.28 or min(image.size) < 128:
        continue
    image.thumbnail((256, 256))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=95)
    rows.append({"key": key, "image": encoded.getvalue(), "caption": sample[".txt"].decode()})
pd.DataFrame(rows).to_parquet("out/pairs.parquet")
