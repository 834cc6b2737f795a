"""Turns Parquet shards of instructions into packed blocks of tokens, for fine-tuning."""

from transformers import AutoTokenizer

import memguard

BLOCK_SIZE = 1024
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}{{ eos_token }}\n"
    "{% endfor %}"
)

tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
tokenizer.chat_template = CHAT_TEMPLATE


def tokenize(rows):
    chats = [
        [
            {"role": "user", "content": row["instruction"]},
            {"role": "assistant", "content": row["response"]},
        ]
        for row in rows
    ]
    texts = tokenizer.apply_chat_template(chats, tokenize=False)
    return {"input_ids": tokenizer(texts)["input_ids"]}


if __name__ == "__main__":
    memguard.map_to_disk(tokenize, "data/instructions", out="out/packed", pack=BLOCK_SIZE)
