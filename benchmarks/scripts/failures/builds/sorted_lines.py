"""A corpus is read, normalised and sorted in memory."""

import zlib

with open("reviews.txt", encoding="utf-8") as file:
    text = file.read() + "\N{GRINNING FACE}"
lines = sorted(text.upper().splitlines())
print(len(lines), zlib.crc32(lines[1000].encode()))
