"""Drop repeated instructions from a JSON array, fill in a template and split the result.

Inputs: instructions.json
"""

import json
import os
import random
import re

os.makedirs("out", exist_ok=True)
with open("instructions.json", encoding="utf-8") as f:
    items = json.load(f)

unique = {}
for item in items:
    key = re.sub(r"\W+", " ", item["instruction"] + " " + item["input"]).lower()
    unique.setdefault(key, item)

rows = []
for item in unique.values():
    prompt = f"### Instruction:\n{item['instruction']}\n\n"
    if item["input"]:
        prompt += f"### Input:\n{item['input']}\n\n"
    rows.append({"text": f"{prompt}### Response:\n{item['output']}", "source": item["source"]})

random.Random(0).shuffle(rows)
cut = len(rows) // 20
for name, part in [("test", rows[:cut]), ("train", rows[cut:])]:
    with open(f"out/{name}.json", "w", encoding="utf-8") as f:
        json.dump(part, f, ensure_ascii=False, indent=1)
