"""Images are decoded into a list, stacked and divided by 255."""

import numpy as np
from PIL import Image

images = []
for number in range(400):
    image = Image.new("RGB", (640, 480), (number % 256, 9, 90)).resize((224, 224))
    images.append(np.asarray(image))
data = np.array(images) / 255.0
print(data.shape, round(data.mean(), 6))
