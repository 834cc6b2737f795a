"""Decodes every member of an archive.

Inputs: photos.tar
"""

import tarfile

from PIL import Image

images = {}
with tarfile.open("photos.tar") as archive:
    for member in archive:
        images[member.name] = Image.open(archive.extractfile(member)).convert("RGB")
