"""Copy a multilingual model, with a token for each language that it lacks.

python jobs/paper/add_languages.py facebook/mbart-large-50-many-to-many-mmt \
    models/mbart-50-el-sk el_GR sk_SK
"""

import sys

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer


def add_languages(name: str, folder: str, *tags: str) -> None:
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    tokenizer.add_special_tokens(
        {"extra_special_tokens": list(tags)}, replace_extra_special_tokens=False
    )
    torch.manual_seed(0)  # the new embeddings are drawn around the mean of the old ones
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    add_languages(*sys.argv[1:])
