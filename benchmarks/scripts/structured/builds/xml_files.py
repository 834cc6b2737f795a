"""Parses a few XML files, and skips any that is damaged.

Inputs: abstracts
"""

import xml.etree.ElementTree as ET
from pathlib import Path

articles = []
for path in sorted(Path("abstracts").glob("*.xml")):
    try:
        root = ET.parse(path).getroot()
    except ET.ParseError:
        continue
    articles += [each.findtext("abstract").split() for each in root.iter("article")]
