"""Looks up the image of each box, in one JSON object.

Inputs: instances.json
"""

import json

data = json.load(open("instances.json"))
names = {image["id"]: image["file_name"] for image in data["images"]}
rows = [(names[box["image_id"]], *box["bbox"]) for box in data["annotations"]]
