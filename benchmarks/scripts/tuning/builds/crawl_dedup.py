"""Keeps the first copy of each page of a crawl.

Inputs: crawl.txt
Involves: distinct
"""

import zlib

seen, kept = set(), []
with open("crawl.txt", "rb") as pages:
    for page in pages:
        key = zlib.crc32(page)
        if key not in seen:
            seen.add(key)
            kept.append(page[:600])
print(len(kept))
