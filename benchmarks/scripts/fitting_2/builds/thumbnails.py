from PIL import Image

thumbnails = []
for number in range(150):
    image = Image.new("RGB", (3000, 2000), (number, 0, 0))
    thumbnails.append(image.resize((300, 200), Image.Resampling.BOX))
