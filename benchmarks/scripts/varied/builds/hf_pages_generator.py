"""Passages from a tar of HTML pages, built with Dataset.from_generator and exported by pandas.

Inputs: pages.tar
"""

import os
import re
import tarfile

from datasets import Dataset

PARAGRAPH = re.compile(r"<p[^>]*>(.*?)</p>", re.DOTALL)


def passages(archive):
    with tarfile.open(archive) as tar:
        for member in tar:
            if not member.isfile():
                continue
            html = tar.extractfile(member).read().decode("utf-8")
            for position, text in enumerate(PARAGRAPH.findall(html)):
                yield {"page": member.name, "position": position, "text": text}


os.makedirs("out", exist_ok=True)
ds = Dataset.from_generator(passages, gen_kwargs={"archive": "pages.tar"})
ds = ds.map(lambda batch: {"words": [text.split() for text in batch["text"]]}, batched=True)
df = ds.to_pandas()
df["length"] = df["words"].map(len)
df[df["length"] >= 10].drop(columns="words").to_parquet("out/passages.parquet")
