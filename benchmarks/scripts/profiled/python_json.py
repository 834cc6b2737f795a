import json

text = json.dumps([{"id": 1000, "tags": ["alpha", "beta"], "text": "word " * 10}] * 600_000)
records = json.loads(text)  # TOP
longest = max(len(record["text"]) for record in records)
