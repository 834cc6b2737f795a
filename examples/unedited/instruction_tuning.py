"""Turns Parquet shards of instructions into packed blocks of tokens, for fine-tuning."""

from datasets import Dataset, load_dataset
from transformers import AutoTokenizer

BLOCK_SIZE = 1024
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}{{ eos_token }}\n"
    "{% endfor %}"
)

tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
tokenizer.chat_template = CHAT_TEMPLATE


def tokenize(batch):
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(batch["instruction"], batch["response"], strict=True)
    ]
    texts = tokenizer.apply_chat_template(chats, tokenize=False)
    return {"input_ids": tokenizer(texts)["input_ids"]}


if __name__ == "__main__":
    chats = load_dataset("parquet", data_files="data/instructions/*.parquet", split="train")
    tokenized = chats.map(tokenize, batched=True, num_proc=2, remove_columns=chats.column_names)
    tokens = [token for row in tokenized for token in row["input_ids"]]
    starts = range(0, len(tokens) - BLOCK_SIZE + 1, BLOCK_SIZE)
    blocks = [tokens[start : start + BLOCK_SIZE] for start in starts]
    Dataset.from_dict({"input_ids": blocks}).save_to_disk("out/packed")
