"""Turns a JSON array into prompts, and writes them as one.

Inputs: reviews.json
"""

import json
from pathlib import Path

rows = json.loads(Path("reviews.json").read_text())
prompts = [{"prompt": f"Review: {row['text']}\nStars:", "answer": row["stars"]} for row in rows]
Path("out").mkdir(exist_ok=True)
Path("out/prompts.json").write_text(json.dumps(prompts))
