"""Reads records of four lines, and skips those that are damaged.

Inputs: reads.fastq
"""

reads, lines = [], open("reads.fastq")
for name, bases, plus, quality in zip(lines, lines, lines, lines, strict=False):
    if name.startswith("@") and plus.startswith("+") and len(bases) == len(quality):
        reads.append((name, list(bases), [ord(mark) - 33 for mark in quality]))
