"""Resized and mirrored photos as one normalized array, decoded by a pool of threads.

Inputs: photos
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


class PhotoFolder:
    def __init__(self, root, size=96):
        self.paths = sorted(Path(root).glob("*/*.jpg"))
        self.classes = sorted({path.parent.name for path in self.paths})
        self.size = size

    def load(self, path):
        with Image.open(path) as image:
            return np.asarray(ImageOps.fit(image.convert("RGB"), (self.size, self.size)))

    def arrays(self):
        with ThreadPoolExecutor(4) as pool:
            images = np.stack(list(pool.map(self.load, self.paths)))
        return images, np.array([self.classes.index(path.parent.name) for path in self.paths])


def main():
    Path("out").mkdir(exist_ok=True)
    x, y = PhotoFolder("photos").arrays()
    x = np.concatenate([x, x[:, :, ::-1]]).astype(np.float32) / 255
    x = (x - x.mean(axis=(0, 1, 2))) / x.std(axis=(0, 1, 2))
    np.savez("out/photos.npz", x=x.astype(np.float16), y=np.tile(y, 2))


if __name__ == "__main__":
    main()
