"""Reads and splits long lines in many scripts.

Inputs: manuals.txt
"""

lines = open("manuals.txt", encoding="utf-8").read().splitlines()
