"""Streams a packed XML file, and never clears its elements.

Inputs: map.osm.gz
"""

import gzip
import xml.etree.ElementTree as ET

places = []
for _, element in ET.iterparse(gzip.open("map.osm.gz")):
    if element.tag == "node":
        places.append((float(element.get("lat")), float(element.get("lon"))))
