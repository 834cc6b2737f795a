"""Pairs the words of three files of one length, where their counts agree.

Inputs: words.txt tags.txt domains.txt
"""

examples = []
with open("words.txt") as words, open("tags.txt") as tags, open("domains.txt") as domains:
    for sentence, labels, domain in zip(words, tags, domains, strict=True):
        if sentence.count(" ") == labels.count(" "):
            pairs = list(zip(sentence.split(), labels.split(), strict=True))
            examples.append({"domain": domain.strip(), "pairs": pairs})
