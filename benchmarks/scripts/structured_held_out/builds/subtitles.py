"""Reads cues of several lines, and skips those that do not parse.

Inputs: films.srt
"""

import contextlib
import re


def parse(cue):
    number, times, *lines = cue.split("\n")
    start, end = re.fullmatch(r"(\S+) --> (\S+)", times).groups()
    return {"number": int(number), "start": start, "end": end, "words": " ".join(lines).split()}


cues = []
for cue in open("films.srt").read().strip().split("\n\n"):
    with contextlib.suppress(ValueError, AttributeError):
        cues.append(parse(cue))
