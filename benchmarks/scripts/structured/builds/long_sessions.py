"""Makes a row for each prefix of the sessions that have twelve clicks.

Inputs: clicks.csv
"""

import collections
import csv

sessions = collections.defaultdict(list)
for row in csv.DictReader(open("clicks.csv")):
    sessions[row["session"]].append(int(row["item"]))
kept = [items for items in sessions.values() if len(items) >= 12]
print("first:", kept[0])
prefixes = [items[:end] * 3 for items in kept for end in range(1, len(items))]
