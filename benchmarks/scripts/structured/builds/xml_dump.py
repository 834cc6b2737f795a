"""Parses one XML file whole.

Inputs: dump.xml
"""

import xml.etree.ElementTree as ET

root = ET.parse("dump.xml").getroot()
rows = [
    {"title": a.findtext("title"), "text": a.findtext("abstract")} for a in root.iter("article")
]
