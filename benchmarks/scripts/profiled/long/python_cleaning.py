import json

seen, kept = set(), []
for n in range(700_000):
    line = json.dumps({"id": n, "text": f"Line {n % 500_000} of  the Corpus, as it was crawled"})
    words = json.loads(line)["text"].lower().split()
    if (text := " ".join(words)) not in seen:
        seen.add(text)
        kept.append(words)
print(len(kept))
